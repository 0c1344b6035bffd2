#!/usr/bin/env bash
# Installs what the tests and the benchmark need and this machine lacks: Debian's servers and
# peers, later servers through servers.sh, and kazoo in target/peers/venv. Arguments name further
# Debian packages. It leaves no service running or enabled.
set -euo pipefail
cd "$(dirname "$0")/.."

kazoo_version=2.11.0
venv=target/peers/venv

wanted=(
    zookeeper libslf4j-java libdropwizard-metrics-java libsnappy-java libcurator-recipes-java
    libcommons-io-java libnetty-java
    etcd-server etcd-client golang-etcd-server-dev golang-go less openssl procps pgbouncer strace
    libeatmydata1 uwsgi-plugin-python3 "$@"
)
command -v cc >/dev/null || wanted+=(build-essential)
command -v systemd-tmpfiles >/dev/null || wanted+=(systemd-standalone-tmpfiles)
command -v javac >/dev/null || wanted+=(default-jdk-headless)
# A server of any version will do, and its service is then not ours to disable.
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || wanted+=(postgresql)
python3 -c 'import ensurepip' 2>/dev/null || wanted+=(python3-venv)

scripts/packages.sh "${wanted[@]}"
scripts/servers.sh

check="import sys, kazoo.version as v; sys.exit(v.__version__ != '$kazoo_version')"
if [[ -z ${FAIRLOCK_TEST_PYTHON:-} ]] && ! "$venv/bin/python" -c "$check" 2>/dev/null; then
    echo "setup: installing kazoo $kazoo_version in $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "kazoo==$kazoo_version"
fi
