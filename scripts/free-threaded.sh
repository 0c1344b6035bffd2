#!/usr/bin/env bash
# Builds the Python package for a CPython without the GIL, and runs those of its tests that need no server.
# It needs micromamba, with which it fetches that interpreter from conda-forge. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

home=$PWD/target/python-free-threaded
python=$home/bin/python
[[ -x $python ]] || micromamba create --quiet --yes --prefix "$home" --channel conda-forge python-freethreading=3.14 pip
install() {
    "$python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore "$@"
}

install --constraint python/requirements.txt anyio filelock kazoo pytest pytest-timeout setuptools setuptools-rust trio
rm -rf build
SETUPTOOLS_RUST_CARGO_PROFILE=dev install --no-build-isolation --force-reinstall .
rm -rf build python/fairlock.egg-info

# A module that is not made for it turns the GIL back on.
"$python" -c 'import sys, fairlock; sys.exit(sys._is_gil_enabled())'
"$python" -B -m pytest --quiet "$@"
