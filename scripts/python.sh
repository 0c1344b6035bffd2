#!/usr/bin/env bash
# Installs the Python package, in a debug build, and its test tools into the virtual environment target/python.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=target/python
[[ -x $venv/bin/python ]] || python3 -m venv "$venv"
install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

install --requirement python/requirements.txt
# setuptools would pack whatever an earlier build has left there.
rm -rf build
SETUPTOOLS_RUST_CARGO_PROFILE=dev install --no-build-isolation --force-reinstall .
rm -rf build python/fairlock.egg-info
