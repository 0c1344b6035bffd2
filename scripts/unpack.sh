#!/usr/bin/env bash
# Unpacks packages of another Debian suite into a directory, from this machine's own mirror, without changing the
# system.
# Usage: unpack.sh SUITE DIRECTORY PACKAGE...
set -euo pipefail

suite=$1
home=$(realpath -m "$2")
shift 2
mkdir -p "${home%/*}"
work=$(mktemp -d "${home%/*}/fetching.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

debian_mirror() {
    # shellcheck disable=SC2016 # apt fills this in
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}
mirror=$(debian_mirror)
if [[ -z $mirror ]]; then
    echo "unpack: apt knows no Debian mirror; run 'apt-get update', or set FAIRLOCK_TEST_SERVERS=old" >&2
    exit 1
fi

echo "unpack: fetching $* from Debian $suite into $home"
mkdir -p lists/partial cache parts
touch status
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/parts" \
        -o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work/cache" \
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" "$@"
}
private_apt update --error-on=any
private_apt download "$@"
for package in *.deb; do
    dpkg-deb --show "$package"
    dpkg-deb --extract "$package" unpacked
done
# Another run may have got there first, or an earlier one fetched less.
mv -T unpacked "$home" 2>/dev/null || cp -an unpacked/. "$home"
