#!/usr/bin/env bash
# Wine, with a prefix of its own and Windows' Python. Source this file from the project's root.

# shellcheck source=scripts/cross.sh
source scripts/cross.sh

export WINEPREFIX=$cross/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=;winemenubuilder.exe='
# Debian's `wine` is a script that asks for the 32-bit half.
wine=/usr/lib/wine/wine64
windows_python=$cross/windows-python/python.exe
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=$wine

install_wine() {
    # Without the preloader a start fails now and then, when the heap lies where Windows' shared page must go.
    scripts/packages.sh wine wine64 wine64-preloader gcc-mingw-w64-x86-64-win32
    local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [[ ! -e $random ]]; then
        "$wine" wineboot --init &>/dev/null
        "$wine" winecfg -v win10 &>/dev/null
        wineserver --wait
    fi
    # Rust's standard library needs this DLL, and Wine 8 lacks it.
    [[ -e $random ]] || x86_64-w64-mingw32-gcc -shared -o "$random" -x c - -ladvapi32 <<'END'
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
END
    # From 3.12 on, Python asks Windows for its version in a way that crashes Wine 8.
    [[ -e $windows_python ]] || CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --platform win-64 \
        --prefix "${windows_python%/*}" --channel conda-forge python=3.11
}

# Without a server that stays, each start of a program takes seconds.
start_wine() {
    stop_wine
    wineserver --persistent
    "$wine" wineboot &>/dev/null
}

# A child whose parent was killed as it started it is unknown to Wine. It never ends, and keeps the server spinning.
kill_leftovers() {
    local pid
    for pid in $(pgrep --full "^$wine" || true); do
        if grep -qsxzF "WINEPREFIX=$WINEPREFIX" "/proc/$pid/environ"; then
            kill -KILL "$pid" || true
        fi
    done
}

stop_wine() {
    kill_leftovers
    wineserver --kill || true
    wineserver --wait
}

# The interpreter needs pipes for its standard streams.
install_wheel() {
    true | "$wine" "$windows_python" -m pip install --quiet --disable-pip-version-check --no-warn-script-location \
        --no-index --force-reinstall "Z:$1" 2>&1 | cat
}
