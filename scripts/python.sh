#!/usr/bin/env bash
# Installs the Python package, its peers and its test tools into a virtual environment, and prints the path of that
# interpreter. The argument is Cargo's profile: dev, the default, or release.
set -euo pipefail
cd "$(dirname "$0")/.."

export SETUPTOOLS_RUST_CARGO_PROFILE=${1:-dev}
venv=$PWD/target/python-$SETUPTOOLS_RUST_CARGO_PROFILE
[[ -x $venv/bin/python ]] || python3 -m venv "$venv"
install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

install --requirement python/requirements.txt
# setuptools would pack whatever an earlier build has left there.
rm -rf build
install --no-build-isolation --force-reinstall .
rm -rf build python/fairlock.egg-info
echo "$venv/bin/python"
