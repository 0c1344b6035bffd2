#!/usr/bin/env bash
# Measures fairlock beside its peers, after installing what is missing. With no arguments it runs
# every scenario; --help lists them and the options. Use an otherwise idle machine.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh

# Ten thousand waiters need more descriptors than the usual soft limit.
ulimit -n "$(ulimit -H -n)" 2>/dev/null || true
# /tmp is often in memory, where the servers' fsync would cost nothing.
export TMPDIR=${TMPDIR:-/var/tmp}

exec cargo bench --locked --bench compare -- "$@"
