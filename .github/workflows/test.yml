name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    name: Debian, with servers and Wine
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # Some tests mount file systems and make namespaces. Others need their orphans reaped.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The last release is built from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install --yes python3-dev
      - run: .ci/run

  machines:
    name: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked --test suite
      - run: >-
          pip install --constraint python/requirements.txt
          . anyio eventlet filelock gevent kazoo pytest pytest-timeout trio
      - run: python -m pytest
