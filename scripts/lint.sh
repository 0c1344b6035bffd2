#!/usr/bin/env bash
# The formatters, linters and type checkers, each feature alone, and the API listing. It needs micromamba, and what
# `scripts/setup.sh shellcheck` and scripts/python.sh install. The argument `rust` or `others` selects half of them.
set -euo pipefail
cd "$(dirname "$0")/.."

step() {
    echo "==> $*"
    "$@"
}

# Sets $files to the project's files that match the patterns; fails if there are none.
find_files() {
    mapfile -t files < <(git ls-files --cached --others --exclude-standard -- "$@")
    ((${#files[@]}))
}

lint_rust() {
    step cargo fmt --all --check
    step cargo clippy --locked --workspace --all-targets -- -D warnings
    step env RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps
    for feature in '' cli zookeeper etcd postgres; do
        step cargo clippy --locked --no-default-features --features "$feature" -- -D warnings
    done
    step scripts/api.sh --check
}

case ${1:-} in
'') lint_rust ;;
rust)
    lint_rust
    exit
    ;;
others) ;;
*)
    echo "usage: $0 [rust|others]" >&2
    exit 64
    ;;
esac

find_files '*.sh' .ci/run
step shellcheck "${files[@]}"
[[ -x target/actionlint/bin/actionlint ]] ||
    micromamba create --quiet --yes --prefix "$PWD/target/actionlint" --channel conda-forge actionlint
step target/actionlint/bin/actionlint
step python3 -B scripts/api_test.py

python=$PWD/target/python-dev/bin/python
find_files '*.py' '*.pyi'
step "$python" -m ruff check --no-cache "${files[@]}"
step "$python" -m ruff format --no-cache --check "${files[@]}"
step "$python" -m mypy --strict --cache-dir target/mypy python/fairlock
step "$python" -m mypy --strict --cache-dir target/mypy/windows --platform win32 python/fairlock
# The stubs, against the module that is installed.
step env --chdir target "$python" -m mypy.stubtest --allowlist ../python/stubtest.txt fairlock
find_files '*.py' ':!python'
# One at a time: each is a program of its own, and two may have the same name.
for file in "${files[@]}"; do
    step "$python" -m mypy --strict --ignore-missing-imports --cache-dir target/mypy "$file"
done

if find_files '*.go'; then
    echo "==> gofmt ${files[*]}"
    difference=$(gofmt -d "${files[@]}")
    [[ -z $difference ]] || { echo "$difference"; exit 1; }
    for file in "${files[@]}"; do
        step env GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE="$PWD/target/peers/go-cache" \
            go vet "$file"
    done
fi

if find_files '*.java'; then
    classpath=$(printf '/usr/share/java/%s.jar:' \
        zookeeper zookeeper-jute slf4j-api curator-client curator-framework curator-recipes guava)
    # The two lints left out are about Debian's jars, not about our sources.
    for file in "${files[@]}"; do
        step javac -Xlint:all,-path,-classfile -Werror -proc:none -d target/javac \
            -cp "$classpath$(dirname "$file")" "$file"
    done
fi
