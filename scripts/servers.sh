#!/usr/bin/env bash
# Unpacks etcd, ZooKeeper and promtool from a later Debian suite, from this machine's own mirror, without changing the
# system. FAIRLOCK_TEST_SERVERS picks them:
#   stable   Debian 13's; the default
#   newest   Debian unstable's; remove their directory to get later ones
#   old      those that are installed, so there is nothing to fetch
# They go under FAIRLOCK_TEST_SERVERS_DIR, or target/servers.
set -euo pipefail
cd "$(dirname "$0")/.."

choice=${FAIRLOCK_TEST_SERVERS:-stable}
case $choice in
old) exit ;;
stable) suite=trixie ;;
newest) suite=sid ;;
*)
    echo "servers: FAIRLOCK_TEST_SERVERS must be old, stable or newest" >&2
    exit 64
    ;;
esac

home=$(realpath -m "${FAIRLOCK_TEST_SERVERS_DIR:-target/servers}")
[[ ! -x $home/$choice/usr/bin/promtool ]] || exit 0
scripts/unpack.sh "$suite" "$home/$choice" etcd-server etcd-client libzookeeper-java libcommons-io-java promtool
