#!/usr/bin/env bash
# Builds what a release would publish into target/dist, and then tries each piece. It publishes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

glibc=2.17
arch=$(uname -m)
dist=$PWD/target/dist
tools=$PWD/target/dist-tools

python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check \
    auditwheel==6.8.2 build==1.6.1 cargo-zigbuild==0.24.1 patchelf ziglang==0.17.1
rm -rf "$dist" build "$tools/wheel"
mkdir -p "$dist"

echo "==> the source distribution"
"$tools/bin/python" -m build --quiet --sdist --outdir "$dist"

echo "==> the wheel"
# Zig compiles and links against an old glibc, with no need for a container that has one.
cat >"$tools/cc" <<END
#!/bin/sh
export CARGO_ZIGBUILD_PYTHON_PATH=$tools/bin/python
# Python ends a daemon thread by unwinding it with libgcc, which crashes in a module that has Zig's own unwinder.
case " \$* " in *" -shared "*) set -- "$(cc -print-file-name=libgcc_s.so.1)" "\$@" ;; esac
exec cargo-zigbuild zig cc -- -target $arch-linux-gnu.$glibc "\$@"
END
chmod +x "$tools/cc"
PATH=$tools/bin:$PATH CARGO_TARGET_DIR=$tools/target CARGO_BUILD_TARGET=$arch-unknown-linux-gnu TARGET_CC=$tools/cc CC=$tools/cc \
    env "CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU_LINKER=$tools/cc" python -m build --wheel --outdir "$tools/wheel"
PATH=$tools/bin:$PATH auditwheel repair --plat "manylinux_${glibc/./_}_$arch" --wheel-dir "$dist" "$tools"/wheel/*.whl
rm -rf build python/fairlock.egg-info

echo "==> the static binary"
binary=$(scripts/static.sh)
name=$("$binary" --version | tr ' ' -)
root=$dist/$name-$arch-linux
install -D "$binary" "$root/bin/fairlock"
install -D -m 644 -t "$root/share/doc/fairlock" README.md LICENSE-*
put() {
    "$binary" "${@:2}" | install -D -m 644 /dev/stdin "$root/share/$1"
}
put man/man1/fairlock.1 man
put bash-completion/completions/fairlock completions bash
put zsh/site-functions/_fairlock completions zsh
put fish/vendor_completions.d/fairlock.fish completions fish
tar -C "$dist" --owner=0 --group=0 -czf "$root.tar.gz" "${root##*/}"
rm -r "$root"

echo "==> the crate"
cargo package --quiet --locked --no-verify --allow-dirty --package fairlock
cp "target/package/$name.crate" "$dist"

scripts/try-dist.sh "$name"
ls -l "$dist"
