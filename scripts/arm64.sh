#!/usr/bin/env bash
# Builds the tests for arm64 Linux and runs them under QEMU, against this machine's own servers. It needs root, and
# Linux 6.7 or later. Arguments go to the test programs.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-unknown-linux-gnu
# shellcheck source=scripts/cross.sh
source scripts/cross.sh
qemu=$cross/qemu/usr/bin/qemu-aarch64

if [[ -z ${FAIRLOCK_TEST_EMULATED:-} ]]; then
    scripts/setup.sh
    FAIRLOCK_TEST_RELEASED=$(scripts/released.sh binary)
    # Debian 12's refuses the call that makes a subreaper.
    [[ -x $qemu ]] || scripts/unpack.sh trixie "$cross/qemu" qemu-user
    use_target "$target"
    cargo test --no-run --locked --target "$target" --target-dir target/arm64 --lib --bins --test suite

    # The tests start further arm64 programs, so the kernel must know the emulator. It is told only in a user namespace,
    # which has every user of this machine.
    export FAIRLOCK_TEST_RELEASED FAIRLOCK_TEST_EMULATED=1
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --user sh -c 'until [ "$(id -g)" = 0 ]; do sleep 0.1; done; exec unshare --mount "$@"' - "$0" "$@" &
    until [[ $(readlink "/proc/$!/ns/user") != $(readlink /proc/self/ns/user) ]]; do sleep 0.1; done
    echo '0 0 4294967295' >"/proc/$!/uid_map"
    echo '0 0 4294967295' >"/proc/$!/gid_map"
    wait "$!"
    exit
fi

mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
sed "s|:/usr/[^:]*:.*|:$qemu:PF|" "$cross/qemu/usr/share/qemu/binfmt.d/qemu-aarch64.conf" \
    >/proc/sys/fs/binfmt_misc/register
# QEMU looks here for the C library. A variable would not reach the programs that start with none.
mkdir -p "$cross/qemu/overlay/gnemul"
ln -sfn /usr/aarch64-linux-gnu "$cross/qemu/overlay/gnemul/qemu-aarch64"
mount -t overlay -o "lowerdir=$cross/qemu/overlay:/usr" overlay /usr
ulimit -n "$(ulimit -H -n)"
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-6}
left_out=(
    # The interpreter is this machine's.
    --skip bindings::
    # QEMU has no seccomp and no ptrace, and does not tell a stranger how a process has ended.
    --skip a_hung_disk_delays_neither_a_heartbeat_nor_a_loss
    --skip a_local_lock_stays_until_the_guard_has_ended_the_tree
    --skip the_front_ends_the_tree_if_the_guard_and_the_supervisor_are_killed
    --skip a_step_does_not_outlive_a_frozen_keeper
    --skip a_hold_that_is_lost_at_the_last_moment_starts_no_nested_job
    --skip the_lock_waits_for_an_outsider_when_the_supervisor_is_killed
    --skip a_job_that_ends_before_a_signal_has_reached_it_is_done
    --skip keeps_its_daemon_where_linux_tells_of_that
    # It needs a thread, memory, processor time and signal handlers of its own.
    --skip an_exit_with_no_other_thread_frees_a_live_guard
    --skip run::limits::a_limit_on_file_size --skip run::limits::a_limit_on_memory --skip run::limits::a_limit_on_processes
    --skip idle_waiters_burn_no_cpu_and_need_no_threads::etcd
    --skip dispositions_are_the_callers
    # /proc shows QEMU's program and system calls, and QEMU makes up a part of it.
    --skip a_hand_off_to_a_blocked_caller_wakes_no_other_thread
    --skip a_job_with_a_nested_lease_is_ended_as_usual
    --skip without_proc_no_job_starts
)
cargo test --locked --no-fail-fast --target "$target" --target-dir target/arm64 --lib --bins --test suite \
    -- --include-ignored "${left_out[@]}" "$@"
