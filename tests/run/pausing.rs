//! `--pause`: a job is stopped while its service is silent, and never runs beside the next holder.
#![cfg(any(feature = "zookeeper", feature = "etcd"))]

use std::time::Duration;

use rustix::process::Signal;

use crate::outages::detour;
use crate::rig::{IDLE, Rig, STUBBORN, await_stop, is_alive, pid, send};
use crate::support::{Cluster, eventually, unique_root};

on_services!(
    a_job_and_its_waiters_survive_an_outage_of_several_ttls,
    a_job_whose_session_has_expired_never_runs_again,
    a_pause_ends_at_its_limit_or_on_a_signal,
    a_job_that_someone_continues_without_a_lease_is_killed,
    a_job_with_a_nested_lease_is_ended_as_usual,
);

fn a_job_and_its_waiters_survive_an_outage_of_several_ttls(shared: &Rig) {
    let cluster = Cluster::builder(shared.cluster.unwrap().service()).fsync(true).start();
    let rig = Rig::at(&cluster, unique_root());
    let job = "fairlock run x -c 'echo $$ > inner; echo up; read -r _; fairlock check'";
    let mut holder = rig.hold("x --ttl 4 --pause 10m", job);
    let waiters = [(); 2].map(|()| rig.join("x --ttl 4", "true"));
    let tickets = rig.tickets("x");
    cluster.member(0).kill();
    holder.await_message("pausing the job");
    await_stop(pid(&rig.read("inner")));
    std::thread::sleep(Duration::from_secs(6));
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
    rig.script("inner", &format!("trap 'echo tidied' TERM; {IDLE}"));
    let mut holder = rig.hold(&format!("{words} --pause 10m"), "fairlock run y sh inner");
    proxy.swallow();
    holder.exits(76).says("a lease of its own").prints("up\ntidied\n");
}
