#!/usr/bin/env bash
# Packs a wheel of what Cargo has built for another system, and prints its path. setuptools would build and name it for this
# one. The directory that has the module and the command is such as target/TRIPLE/release.
# Usage: wheel.sh BUILT PLATFORM_TAG DESTINATION
set -euo pipefail
built=$(realpath "$1")
platform=$2
destination=$(realpath -m "$3")
cd "$(dirname "$0")/.."

# shellcheck source=scripts/cross.sh
source scripts/cross.sh
python_tools --constraint python/requirements.txt setuptools setuptools-rust wheel
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

metadata='import sys, setuptools.build_meta as b; b.prepare_metadata_for_build_wheel(sys.argv[1])'
"$cross/tools/bin/python" -c "$metadata" "$work" &>/dev/null
rm -rf "$work"/*.egg-info
info=$(echo "$work"/*.dist-info)
printf 'Wheel-Version: 1.0\nGenerator: fairlock\nRoot-Is-Purelib: false\nTag: cp310-abi3-%s\n' "$platform" >"$info/WHEEL"

install -D -m 644 -t "$work/fairlock" python/fairlock/{*.py,*.pyi,py.typed}
scripts=${info%.dist-info}.data/scripts
case $platform in
win_*)
    install "$built/_native.dll" "$work/fairlock/_native.pyd"
    install -D -t "$scripts" "$built/fairlock.exe"
    ;;
macosx_*)
    install "$built/lib_native.dylib" "$work/fairlock/_native.abi3.so"
    install -D -t "$scripts" "$built/fairlock"
    ;;
*)
    install "$built/lib_native.so" "$work/fairlock/_native.abi3.so"
    install -D -t "$scripts" "$built/fairlock"
    ;;
esac
mkdir -p "$destination"
"$cross/tools/bin/wheel" pack --dest-dir "$destination" "$work" >/dev/null
name=${info##*/}
echo "$destination/${name%.dist-info}-cp310-abi3-$platform.whl"
