#!/usr/bin/env bash
# Takes the last release from the repository's history into target/released, and prints a path there:
#   source   its files
#   binary   its command, built
#   driver   its benchmark, built, which today's runs as a contestant
#   pages    its library's documentation, built
set -euo pipefail
cd "$(dirname "$0")/.."

commit=f52dda7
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
    # Or else cargo would take it for a stray member of the workspace around it.
    echo '[workspace]' >>"$home/unpacked/Cargo.toml"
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
    # With an example, the dependencies get the features that they have in a build of the tests.
    [[ -x $home/debug/fairlock ]] || old_cargo build --bin fairlock --example deploy
    echo "$home/debug/fairlock"
    ;;
driver)
    if [[ ! -x $home/driver ]]; then
        built=$(cargo bench --no-run --bench compare --locked --manifest-path "$home/source/Cargo.toml" \
            --target-dir "$home" --message-format json --config "build.build-dir='$target'" |
            sed -n 's/.*"executable":"\([^"]*compare-[^"]*\)".*/\1/p')
        cp "$built" "$home/driver"
    fi
    echo "$home/driver"
    ;;
pages)
    old_cargo doc --no-deps --lib
    echo "$home/doc/fairlock"
    ;;
*)
    echo "usage: $0 source|binary|driver|pages" >&2
    exit 64
    ;;
esac
