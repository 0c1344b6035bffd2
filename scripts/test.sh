#!/usr/bin/env bash
# Runs every test, those that need servers and peers included, after installing what is missing.
# Arguments go to the test programs: a name to filter by, say.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
FAIRLOCK_TEST_RELEASED=${FAIRLOCK_TEST_RELEASED:-$(scripts/released.sh binary)}
export FAIRLOCK_TEST_RELEASED

# A thousand clients need more descriptors than the usual soft limit.
ulimit -n "$(ulimit -H -n)" 2>/dev/null || true
# Most tests wait for a server or a lease, not for a processor.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-16}

# Only the suite needs the Python package, which is installed meanwhile.
scripts/python.sh >/dev/null &
python=$!
trap wait EXIT
cargo test --locked --no-fail-fast --lib --bins -- --include-ignored "$@"
cargo test --locked --doc -- "$@"
wait "$python"
cargo test --locked --test suite -- --include-ignored "$@"
