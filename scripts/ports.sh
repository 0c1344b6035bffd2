#!/usr/bin/env bash
# Checks the code for macOS and Windows from Debian, after installing what is missing. It needs micromamba.
#   build   lints and links for both systems, and for Linux with the code that macOS uses
#   test    runs that last build's tests here, and those for Windows under Wine; further arguments go to them
# With no argument it does both. FAIRLOCK_TEST_LONG adds the slow tests under Wine, and for macOS the services, the Python
# module and the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/wine.sh
source scripts/wine.sh
windows=x86_64-pc-windows-gnu
macos=aarch64-apple-darwin
built=$(realpath -m "${CARGO_TARGET_DIR:-target/ports}")
unset CARGO_TARGET_DIR

# One pass both lints and links.
build() {
    RUSTC_WORKSPACE_WRAPPER=$(command -v clippy-driver) CLIPPY_ARGS=-Dwarnings CARGO_PROFILE_DEV_DEBUG=false \
        cargo build --locked --target-dir "$built" --lib --bins --message-format json-render-diagnostics "$@"
}

# Gives the test program of a build a name that does not change.
keep_suite() {
    ln -f "$(sed -n 's/.*"executable":"\([^"]*\/suite-[^"]*\)".*/\1/p')" "$built/$1"
}

build_all() {
    install_wine
    use_target "$windows"
    use_target "$macos"
    # The module is for any Python from 3.10 on.
    local -x PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1
    echo "==> Windows"
    build --test suite --workspace --target "$windows" | keep_suite suite.exe
    echo "==> macOS"
    local parts=(--no-default-features --features cli)
    [[ -z ${FAIRLOCK_TEST_LONG:-} ]] || parts=(--test suite --workspace)
    build "${parts[@]}" --target "$macos" >/dev/null
    echo "==> Linux, with the code that macOS uses"
    # The other tests have compiled its dependencies.
    FAIRLOCK_TEST_PORTABLE=1 build --test suite --features portable --profile test --config "build.build-dir='$PWD/target'" \
        --config profile.test.package.fairlock.opt-level=0 | keep_suite suite
}

test_all() {
    scripts/setup.sh
    cargo build --quiet --locked --bin fairlock
    # Another build may replace the original meanwhile.
    export FAIRLOCK_TEST_LINUX=$built/linux/fairlock
    install -D target/debug/fairlock "$FAIRLOCK_TEST_LINUX"
    FAIRLOCK_TEST_RELEASED=$(scripts/released.sh binary)
    export FAIRLOCK_TEST_RELEASED
    export FAIRLOCK_TEST_WINDOWS=$built/$windows/debug/fairlock.exe FAIRLOCK_TEST_WINDOWS_PYTHON=$windows_python
    ulimit -n "$(ulimit -H -n)" 2>/dev/null || true
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-6}

    start_wine
    trap stop_wine EXIT
    python_tools --upgrade --target "${windows_python%/*}/Lib/site-packages" --platform win_amd64 --python-version 3.11 \
        --only-binary :all: --constraint python/requirements.txt \
        anyio cffi colorama eventlet filelock gevent kazoo pip pytest pytest-timeout
    install_wheel "$(scripts/wheel.sh "${FAIRLOCK_TEST_WINDOWS%/*}" win_amd64 "$built")"

    # Most of Wine's time is spent waiting for its server, so the two run side by side.
    local slow=(--skip ::memory --skip growth:: --skip of_a_thousand --skip timed_out_requests_leave)
    [[ -z ${FAIRLOCK_TEST_LONG:-} ]] || slow=()
    # Under Wine, writers to one file lose each other's lines. The pipe's end is not awaited, since a leftover may have it.
    "$wine" "$built/suite.exe" "${slow[@]}" "$@" > >(cat >"$built/wine.log" 2>&1) 2>&1 &
    local under_wine=$! status=0
    echo "==> Linux with the code that macOS uses, and Windows beside Linux"
    "$built/suite" --include-ignored --skip ::memory "$@" || status=$?
    echo "==> Windows, under Wine"
    wait "$under_wine" || status=$?
    stop_wine
    cat "$built/wine.log"
    return "$status"
}

case ${1:-} in
'')
    build_all
    test_all
    ;;
build) build_all ;;
test) test_all "${@:2}" ;;
*)
    echo "usage: $0 [build | test [ARGUMENT]...]" >&2
    exit 64
    ;;
esac
