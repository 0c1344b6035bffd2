//! `--pause`: a job is stopped while its service is silent, and never runs beside the next holder.
#![cfg(any(feature = "zookeeper", feature = "etcd"))]

use std::time::Duration;

use rustix::process::Signal;

use super::outages::detour;
use super::rig::{IDLE, Rig, STUBBORN, await_stop, is_alive, pid, send};
use crate::support::{Cluster, eventually, unique_root};

on_services!(
    a_job_and_its_waiters_survive_an_outage_of_several_ttls,
    a_job_whose_session_has_expired_never_runs_again,
    a_pause_ends_at_its_limit_or_on_a_signal,
    a_job_that_someone_continues_without_a_lease_is_killed,
    a_job_with_a_nested_lease_is_ended_as_usual,
    a_paused_run_lets_nobody_enter,
    signals_that_come_during_a_pause_arrive_once_after_it,
    no_part_of_a_paused_job_wakes_while_the_rest_is_killed,
);

fn a_job_and_its_waiters_survive_an_outage_of_several_ttls(shared: &Rig) {
    let cluster = Cluster::builder(shared.cluster.unwrap().service()).fsync(true).start();
    let rig = Rig::at(&cluster, unique_root());
    let job = "fairlock run x -c 'echo $$ > inner; echo up; read -r _; fairlock check'";
    let mut holder = rig.hold("x --ttl 8 --pause 10m", job);
    let waiters = [(); 2].map(|()| rig.join("x --ttl 8", "true"));
    let tickets = rig.tickets("x");
    cluster.member(0).kill();
    holder.await_message("pausing the job");
    await_stop(pid(&rig.read("inner")));
    std::thread::sleep(Duration::from_secs(12));
    cluster.member(0).restart();
    holder.await_message("the job goes on");
    assert_eq!(rig.tickets("x"), tickets);
    holder.end_input().exits(0);
    waiters.into_iter().for_each(|mut waiter| _ = waiter.exits(0));
}

fn a_job_whose_session_has_expired_never_runs_again(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder =
        rig.hold(&format!("{words} --pause 10m"), &format!("trap 'echo ran' TERM CONT; {STUBBORN}"));
    let mut successor = rig.join("x", "echo new >> log");
    proxy.swallow();
    successor.exits(0);
    assert!(is_alive(pid(&rig.read("stubborn"))));
    proxy.heal();
    holder.exits(76).says("the lock was lost").prints("up\n");
    assert!(rig.read("log").ends_with("old\nnew\n") && !is_alive(pid(&rig.read("stubborn"))));
}

fn a_pause_ends_at_its_limit_or_on_a_signal(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let job = format!("trap 'echo ran' TERM; {IDLE}");
    let [mut limited, mut signalled] =
        ["0.3", "10m"].map(|limit| rig.hold(&format!("{words} -s --pause {limit}"), &job));
    proxy.swallow();
    await_stop(signalled.job());
    signalled.signal(Signal::TERM);
    limited.exits(76).says("did not confirm").prints("up\n");
    signalled.exits(76).says("a signal came").prints("up\n");
}

fn a_job_that_someone_continues_without_a_lease_is_killed(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder = rig.hold(&format!("{words} --pause 10m"), IDLE);
    proxy.swallow();
    eventually("the session to expire", || rig.tickets("x").is_empty());
    send(holder.job(), Signal::CONT);
    holder.exits(76).says("something has continued it");
}

fn a_job_with_a_nested_lease_is_ended_as_usual(rig: &Rig) {
    let (proxy, words) = detour(rig);
    // TERM follows CONT at once, and a shell that is on its way back into `read` would sleep on it.
    rig.script("inner", "trap 'echo tidied' TERM; sleep 1000 & echo up; wait");
    let mut holder = rig.hold(&format!("{words} --pause 10m"), "fairlock run y sh inner");
    proxy.swallow();
    holder.exits(76).says("a lease of its own").prints("up\ntidied\n");
}

fn a_paused_run_lets_nobody_enter(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let job = format!("echo $FAIRLOCK_HELD > held; echo $FAIRLOCK_FENCE > fence; {IDLE}");
    let holder = rig.hold(&format!("{words} --pause 10m"), &job);
    proxy.swallow();
    await_stop(holder.job());
    rig.shell("FAIRLOCK_HELD=$(cat held) fairlock run x -c '[ $FAIRLOCK_FENCE -gt $(cat fence) ]'").exits(0);
}

fn signals_that_come_during_a_pause_arrive_once_after_it(shared: &Rig) {
    let cluster = Cluster::builder(shared.cluster.unwrap().service()).fsync(true).start();
    let rig = Rig::at(&cluster, unique_root());
    let mut stopped = rig.hold("x -s --ttl 8 --pause 10m", IDLE);
    // Its longer lease makes it pause last.
    let mut signalled = rig.hold("x -s --ttl 16 --pause 10m -v", &format!("trap : USR1; {IDLE}"));
    stopped.signal(Signal::TSTP);
    await_stop(stopped.pid());
    cluster.member(0).kill();
    await_stop(signalled.job());
    stopped.signal(Signal::CONT);
    signalled.signal_group(Signal::USR1);
    cluster.member(0).restart();
    assert!(!signalled.end_input().exits(0).stderr().contains("passing signal"));
    stopped.end_input().exits(0);
}

fn no_part_of_a_paused_job_wakes_while_the_rest_is_killed(rig: &Rig) {
    let (proxy, words) = detour(rig);
    // The death of the group's leader orphans a member that the supervisor has adopted.
    rig.script("member", "trap 'echo ran' HUP CONT; echo up; while :; do sleep 1000 & wait; done");
    rig.script("job", "set -m; ( (sh member &); sleep 1000) & set +m; for _ in {1..100}; do sleep 1000 & done; echo all; wait");
    let mut holder = rig.hold(&format!("{words} --pause 10m"), "exec bash job");
    holder.await_output("all");
    proxy.swallow();
    eventually("the session to expire", || rig.tickets("x").is_empty());
    proxy.heal();
    assert!(!holder.exits(76).stdout().contains("ran"));
}
