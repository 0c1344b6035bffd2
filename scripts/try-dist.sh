#!/usr/bin/env bash
# Installs each piece in target/dist that can run here, outside the checkout, and runs jobs with it.
# The argument is the release's name, such as fairlock-0.1.0.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/wine.sh
source scripts/wine.sh
name=$1
project=$PWD
dist=$PWD/target/dist
# The two that need compiling are built for debugging, which is quicker.
export CARGO_TARGET_DIR=$PWD/target/dist-work/trial SETUPTOOLS_RUST_CARGO_PROFILE=dev
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export FAIRLOCK_URL=$work/locks

# Each job adds one to a number in a file, slowly enough that two at once would lose a count.
# shellcheck disable=SC2016
shell_job='count=$(cat count); sleep 0.01; echo $((count + 1)) > count'
python_job='import fairlock, os, sys
with fairlock.Lock("job"): os.system(sys.argv[1])'

contend() {
    local prefix=$1 jobs=10
    echo 0 >count
    for _ in {1..10}; do
        "$prefix/bin/fairlock" run job -c "$shell_job" &
        if [[ -e $prefix/bin/python ]]; then
            "$prefix/bin/python" -c "$python_job" "$shell_job" &
            jobs=$((jobs + 1))
        fi
    done
    wait
    echo "$prefix: $(cat count) of $jobs jobs counted"
    [[ $(cat count) == "$jobs" ]]
}

try_linux() {
    python3 -m venv wheel
    (
        # shellcheck disable=SC2123
        PATH=$work/wheel/bin:$work/plain
        /bin/mkdir plain
        /bin/ln -s /bin/cat /bin/sleep plain
        pip install --quiet --disable-pip-version-check --no-index --only-binary :all: --find-links "$dist" fairlock
        contend wheel
        python -c 'import fairlock, threading
threading.Thread(target=fairlock.Lock("job").acquire().wait_lost, daemon=True).start()'
    )

    python3 -m venv source
    source/bin/pip install --quiet --disable-pip-version-check "$dist/$name.tar.gz"
    contend source

    mkdir static
    tar -xzf "$dist/$name-x86_64-linux.tar.gz" -C static --strip-components=1
    [[ $(ldd static/bin/fairlock 2>&1 || true) =~ not\ a\ dynamic|statically ]]
    [[ -s static/share/man/man1/fairlock.1 ]]
    contend static

    tar -xzf "$dist/$name.crate"
    cargo install --quiet --locked --debug --path "$name" --root crate
    contend crate
}

# The command of the archive runs a Python that has the wheel.
try_windows() (
    cd "$project"
    install_wine
    start_wine
    trap stop_wine EXIT
    install_wheel "$(echo "$dist"/*-win_amd64.whl)"
    cd "$work"
    python3 -m zipfile --extract "$dist/$name-x86_64-windows.zip" windows
    true | FAIRLOCK_URL=./windows/locks "$wine" windows/fairlock.exe run job "Z:$windows_python" -c \
        'import fairlock; print("windows:", len(fairlock.queue("job")), "ticket")' 2>&1 | grep 'windows: 1 ticket'
)

[[ ! -e $dist/$name-x86_64-linux.tar.gz ]] || try_linux
[[ ! -e $dist/$name-x86_64-windows.zip ]] || try_windows
