#!/usr/bin/env bash
# Takes the last release from the repository's history into target/released, and prints a path there:
#   source   its files
#   binary   its command, built
#   driver   its benchmark, built, which today's runs as a contestant
#   blocking today's driver for the blocking API, built with its library
#   pages    its library's documentation, built with the further arguments
set -euo pipefail
cd "$(dirname "$0")/.."

commit=49b805a
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
home=$target/released/$commit

mkdir -p "$home"
exec 9>"$home/lock"
flock 9
if [[ ! -d $home/source ]]; then
    if ! git cat-file -e "$commit^{commit}"; then
        echo "released: commit $commit is not in this clone; try 'git fetch --unshallow'" >&2
        exit 1
    fi
    mkdir -p "$home/unpacked"
    git archive "$commit" | tar -x -C "$home/unpacked"
    mv "$home/unpacked" "$home/source"
fi

# Compiled dependencies are shared with today's build. The profile setting gives the release's own files
# other names than today's.
old_cargo() {
    CARGO_BUILD_BUILD_DIR=$target cargo "$@" --quiet --locked --manifest-path "$home/source/Cargo.toml" \
        --target-dir "$home" --config profile.dev.package.fairlock.debug=false >&2
}

case ${1:-} in
source) echo "$home/source" ;;
binary)
    [[ -x $home/debug/fairlock ]] || old_cargo build --bin fairlock
    echo "$home/debug/fairlock"
    ;;
driver)
    if [[ ! -x $home/driver ]]; then
        # Built apart: both benchmarks must have the same profile, and in one directory cargo takes one for the other.
        built=$(cargo bench --no-run --bench compare --locked --manifest-path "$home/source/Cargo.toml" \
            --target-dir "$home" --message-format json |
            sed -n 's/.*"executable":"\([^"]*compare-[^"]*\)".*/\1/p')
        cp "$built" "$home/driver"
    fi
    echo "$home/driver"
    ;;
blocking)
    cp -p benches/compare/contender/blocking.rs "$home/source/examples/blocking.rs"
    cargo build --quiet --release --example blocking --locked --manifest-path "$home/source/Cargo.toml" --target-dir "$home"
    echo "$home/release/examples/blocking"
    ;;
pages)
    rm -rf "$home/doc/fairlock"
    old_cargo doc --no-deps --lib "${@:2}"
    echo "$home/doc/fairlock"
    ;;
*)
    echo "usage: $0 source|binary|driver|blocking|pages" >&2
    exit 64
    ;;
esac
