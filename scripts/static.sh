#!/usr/bin/env bash
# Builds the command with no shared library, which starts sooner, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Only the last step differs from an ordinary release build, so the compiled dependencies are shared.
cargo rustc --quiet --locked --release --bin fairlock --target-dir "$target/static" \
    --config "build.build-dir='$target'" -- -C target-feature=+crt-static -C relocation-model=static >&2
echo "$target/static/release/fairlock"
