#!/usr/bin/env bash
# Writes the library's public API to docs/api.txt, or with --check compares the two. A released line
# must never change or go: programs depend on it.
set -euo pipefail
cd "$(dirname "$0")/.."

pages=${CARGO_TARGET_DIR:-target}/doc/fairlock
rm -rf "$pages"
cargo doc --quiet --locked --no-deps --lib
listing=$(python3 scripts/api.py "$pages")

if [[ ${1:-} != --check ]]; then
    echo "$listing" >docs/api.txt
elif ! diff -u docs/api.txt - <<<"$listing"; then
    echo "api: the public API has changed; if it has only grown, run scripts/api.sh" >&2
    exit 1
fi
