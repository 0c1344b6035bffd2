# Builds a release and tries it on real machines. It publishes nothing: the files stay with the run.
name: Build a release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: apt-get update && apt-get install --yes procps python3-dev python3-venv
      - run: scripts/dist.sh
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  try:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install --no-index --only-binary ':all:' --find-links dist fairlock
      - run: pip install --constraint python/requirements.txt filelock kazoo pytest pytest-timeout
      - run: python -m pytest python/tests/test_locks.py python/tests/test_peers.py
