#!/usr/bin/env bash
# Builds what a release would publish into target/dist, and then tries each piece that can run here. It publishes nothing.
# It needs Debian on x86-64, and micromamba. Arguments name some of the targets, in place of all.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/cross.sh
source scripts/cross.sh
targets=("$@")
(($#)) || targets=({x86_64,aarch64}-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-gnu)
glibc=2.17
dist=$PWD/target/dist
work=$PWD/target/dist-work
tools=$cross/tools/bin
name=fairlock-$(cargo pkgid --package fairlock | sed 's/.*[#@]//')

# The module and the command, in one pass.
build() {
    PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1 \
        cargo build --quiet --locked --release --workspace --target "$1" --target-dir "$work"
}

# Usage: tarball BINARY SYSTEM
tarball() {
    local root=$dist/$name-$2
    install -D "$1" "$root/bin/fairlock"
    install -D -m 644 -t "$root/share/doc/fairlock" README.md LICENSE-*
    put() {
        cargo run --quiet --locked -- "${@:2}" | install -D -m 644 /dev/stdin "$root/share/$1"
    }
    put man/man1/fairlock.1 man
    put bash-completion/completions/fairlock completions bash
    put zsh/site-functions/_fairlock completions zsh
    put fish/vendor_completions.d/fairlock.fish completions fish
    tar -C "$dist" --owner=0 --group=0 -czf "$root.tar.gz" "${root##*/}"
    rm -r "$root"
}

for_linux() {
    local target=$1 arch=${1%%-*} binary=$work/$1/release/fairlock wheel
    (
        # Python ends a daemon thread by unwinding it with libgcc, which crashes in a module that has Zig's own unwinder.
        use_zig "$target" "-target $arch-linux-gnu.$glibc" "$("$arch-linux-gnu-gcc" -print-file-name=libgcc_s.so.1)"
        build "$target"
    )
    wheel=$(scripts/wheel.sh "$work/$target/release" "linux_$arch" "$work")
    PATH=$tools:$PATH auditwheel repair --wheel-dir "$dist" "$wheel"
    # It has named the wheel for the oldest glibc that will do.
    ls "$dist"/*"manylinux_${glibc/./_}_$arch"*.whl
    [[ $arch != x86_64 ]] || binary=$(scripts/static.sh)
    tarball "$binary" "$arch-linux"
}

for_macos() {
    build "$1"
    scripts/wheel.sh "$work/$1/release" "macosx_${MACOSX_DEPLOYMENT_TARGET/./_}_arm64" "$dist"
    tarball "$work/$1/release/fairlock" aarch64-macos
}

for_windows() {
    build "$1"
    scripts/wheel.sh "$work/$1/release" win_amd64 "$dist"
    python3 -m zipfile --create "$dist/$name-x86_64-windows.zip" "$work/$1/release/fairlock.exe" README.md LICENSE-*
}

python_tools auditwheel==6.8.2 build==1.6.1 patchelf
rm -rf "$dist" build
mkdir -p "$dist"

echo "==> the source distribution and the crate"
"$tools/python" -m build --quiet --sdist --outdir "$dist"
rm -rf build python/fairlock.egg-info
cargo package --quiet --locked --no-verify --allow-dirty --package fairlock
cp "target/package/$name.crate" "$dist"

for target in "${targets[@]}"; do
    echo "==> $target"
    use_target "$target"
    case $target in
    *-linux-gnu) for_linux "$target" ;;
    aarch64-apple-darwin) for_macos "$target" ;;
    x86_64-pc-windows-gnu) for_windows "$target" ;;
    *)
        echo "dist: no release is made for $target" >&2
        exit 64
        ;;
    esac
done

scripts/try-dist.sh "$name"
ls -l "$dist"
