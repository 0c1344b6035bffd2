#!/usr/bin/env bash
# Installs those of the named Debian packages that this machine lacks, as root or with sudo. It leaves no service
# running or enabled.
set -euo pipefail

policy=/usr/sbin/policy-rc.d

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

if ! command -v dpkg-query >/dev/null; then
    echo "setup: this needs Debian's packages; elsewhere, run 'cargo test'" >&2
    exit 1
fi

missing=()
for package in "$@"; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
    [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "setup: installing with apt-get: ${missing[*]}" >&2
# Debian starts a server when it is installed, unless this policy file forbids it.
if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod 755 "$policy"
fi
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq --no-install-recommends "${missing[@]}" >&2
for package in etcd-server postgresql pgbouncer; do
    [[ " ${missing[*]} " == *" $package "* ]] || continue
    service=${package%-server}
    echo "setup: disabling the $service service that came with $package" >&2
    as_root invoke-rc.d "$service" stop >/dev/null 2>&1 || true
    as_root update-rc.d "$service" disable
done
