#!/usr/bin/env bash
# Writes the library's public API to docs/api.txt. With --check it fails if that file is out of date, or if
# a program written against the last release might no longer compile and CHANGELOG.md does not say so.
set -euo pipefail
cd "$(dirname "$0")/.."

pages=${CARGO_TARGET_DIR:-target}/doc/fairlock
document() {
    rm -rf "$pages"
    cargo doc --quiet --locked --no-deps --lib "$@"
}

if [[ ${1:-} != --check ]]; then
    document
    python3 scripts/api.py list "$pages" >docs/api.txt
    exit
fi

python3 scripts/api.py features "$(scripts/released.sh source)/Cargo.toml" Cargo.toml CHANGELOG.md
# What needed no feature in the release must still need none.
for features in --no-default-features --all-features; do
    released=$(scripts/released.sh pages "$features")
    document "$features"
    python3 scripts/api.py compare "$released" "$pages" CHANGELOG.md
done

if ! python3 scripts/api.py list "$pages" | diff -u docs/api.txt -; then
    echo "api: docs/api.txt is out of date; run scripts/api.sh" >&2
    exit 1
fi
