#!/usr/bin/env bash
# Tool chains for other systems, on Debian. Source this file from the project's root, then call `use_target TRIPLE`.
# That installs what is missing, and sets the variables with which Cargo builds for that target. Debian's packages
# are installed for the machine, and everything else goes under target/cross.

cross=$PWD/target/cross
mkdir -p "$cross"

python_tools() {
    [[ -x $cross/tools/bin/python ]] || python3 -m venv "$cross/tools"
    "$cross/tools/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
}

# Compiles the standard library into a sysroot of our own, for where rustup cannot fetch it.
build_std() {
    local target=$1 rustlib=$cross/sysroot/lib/rustlib host version work=$cross/std-$1
    [[ ! -d $rustlib/$target ]] || return 0
    host=$(rustc --print host-tuple)
    version=$(rustc --version | cut -d ' ' -f 2)
    if [[ ! -e $rustlib/src ]]; then
        micromamba create --quiet --yes --no-deps --prefix "$cross/source" --channel conda-forge "rust-src=$version"
        mkdir -p "$rustlib"
        ln -sfn "$(rustc --print sysroot)/lib/rustlib/$host" "$rustlib/$host"
        ln -s "$cross/source/lib/rustlib/src" "$rustlib/src"
    fi
    echo "cross: building the standard library for $target" >&2
    mkdir -p "$work/src" "$work/done/lib"
    printf '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n' >"$work/Cargo.toml"
    echo >"$work/src/lib.rs"
    printf '#!/bin/sh\nexec rustc --sysroot "%s" "$@"\n' "$cross/sysroot" >"$work/rustc"
    chmod +x "$work/rustc"
    env --chdir "$work" --unset RUSTC_WORKSPACE_WRAPPER RUSTC_BOOTSTRAP=1 RUSTC="$work/rustc" \
        cargo build --quiet --release -Zbuild-std=std,panic_unwind,test --target "$target" --target-dir target
    rm "$work/target/$target/release/deps"/libempty-*
    cp "$work/target/$target/release/deps"/*.{rlib,rmeta} "$work/done/lib"
    if [[ $target == *-windows-gnu ]]; then
        for part in rsbegin rsend; do
            RUSTC_BOOTSTRAP=1 rustc --target "$target" --emit obj -o "$work/done/lib/$part.o" \
                "$rustlib/src/rust/library/rtstartup/$part.rs"
        done
    fi
    mv "$work/done" "$rustlib/$target"
    rm -r "$work"
}

# Has Zig compile and link for a Rust target. It needs no SDK for macOS, and can link against an old glibc.
# Usage: use_zig TARGET ZIGS_OPTIONS [LIBRARY_FOR_MODULES]
use_zig() {
    local target=$1 name=${1//-/_} zig="'$cross/tools/bin/cargo-zigbuild' zig"
    python_tools cargo-zigbuild==0.24.1 ziglang==0.17.1
    export CARGO_ZIGBUILD_PYTHON_PATH=$cross/tools/bin/python
    cat >"$cross/cc-$target" <<END
#!/bin/sh
case " \$* " in *" -shared "*) set -- ${3:-} "\$@" ;; esac
exec $zig cc -- $2 "\$@"
END
    printf '#!/bin/sh\nexec %s ar -- "$@"\n' "$zig" >"$cross/ar"
    chmod +x "$cross/cc-$target" "$cross/ar"
    export "CC_$name=$cross/cc-$target" "AR_$name=$cross/ar" "CARGO_TARGET_${name^^}_LINKER=$cross/cc-$target"
}

# tokio-postgres brings in a crate that names these, for functions that nothing calls. The linker only has to find them.
name_frameworks() {
    local name
    for name in "$@"; do
        mkdir -p "$cross/frameworks/$name.framework"
        cat >"$cross/frameworks/$name.framework/$name.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos, x86_64-macos ]
install-name: /System/Library/Frameworks/$name.framework/Versions/A/$name
...
END
    done
}

use_target() {
    local target=$1 name=${1//-/_}
    case $target in
    x86_64-pc-windows-gnu)
        scripts/packages.sh gcc-mingw-w64-x86-64-win32
        ;;
    aarch64-unknown-linux-gnu)
        scripts/packages.sh gcc-aarch64-linux-gnu libc6-dev-arm64-cross
        export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
        ;;
    *-apple-darwin)
        export MACOSX_DEPLOYMENT_TARGET=11.0
        name_frameworks CoreFoundation SystemConfiguration
        use_zig "$target" "-target ${target%%-*}-macos.$MACOSX_DEPLOYMENT_TARGET-none -F $cross/frameworks"
        ;;
    esac
    [[ ! -d $(rustc --print target-libdir --target "$target") ]] || return 0
    if [[ ! -d $cross/sysroot/lib/rustlib/$target ]] && timeout 120 rustup target add "$target" &>/dev/null; then
        return 0
    fi
    build_std "$target"
    export "CARGO_TARGET_${name^^}_RUSTFLAGS=--sysroot $cross/sysroot"
}
