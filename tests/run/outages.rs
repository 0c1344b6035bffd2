//! Runs whose service falls silent.
#![cfg(any(feature = "zookeeper", feature = "etcd"))]

use std::time::Duration;

use rustix::process::Signal;

use super::rig::{IDLE, Rig, STUBBORN, is_alive};
use crate::support::{Cluster, Proxy, Service, eventually, unique_root};

on_services!(
    silence_ends_the_tree_before_the_next_holder_starts,
    silence_cuts_a_long_grace_short,
    a_frozen_server_never_runs_two_jobs_at_once,
    a_job_does_not_start_on_a_lease_that_is_running_out,
    a_timeout_holds_on_a_silent_service,
    an_unconfirmed_release_keeps_the_jobs_code,
    a_job_outlasts_its_ttl_and_a_dropped_connection,
    another_spelling_of_the_address_still_re_enters,
    a_job_survives_a_server_that_stops_for_four_seconds,
    a_release_lands_after_the_command_has_returned,
    a_silent_first_host_does_not_use_up_a_short_wait,
);

mod quorum {
    use super::a_cluster_without_a_leader_is_waited_for;

    on_services!(@with_a_quorum a_cluster_without_a_leader_is_waited_for);
}

/// A proxy, and the words to run on `x` through it. A run has a sixth of the TTL to stop its job, or to let it tidy up.
pub fn detour(rig: &Rig) -> (Proxy, String) {
    let proxy = rig.cluster.unwrap().member(0).proxy();
    let words = format!("x --ttl 12 --url {}", proxy.url(&rig.root));
    (proxy, words)
}

fn silence_ends_the_tree_before_the_next_holder_starts(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder = rig.hold(&words, &format!("trap 'echo tidied; exit' TERM; {STUBBORN}"));
    let successor = rig.successor();
    proxy.swallow();
    rig.assert_clean_succession(successor);
    holder.exits(76).says("no answer from").prints("up\ntidied\n");
}

fn silence_cuts_a_long_grace_short(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder = rig.hold(&format!("{words} --grace 10m"), STUBBORN);
    let successor = rig.successor();
    rig.fairlock("revoke x").exits(0);
    holder.await_message("was revoked");
    proxy.swallow();
    rig.assert_clean_succession(successor);
    holder.exits(76);
}

fn a_frozen_server_never_runs_two_jobs_at_once(shared: &Rig) {
    let cluster = Cluster::start(shared.cluster.unwrap().service());
    let rig = Rig::at(&cluster, unique_root());
    let mut holder = rig.hold("x --ttl 4", STUBBORN);
    let job = "mkdir inside && echo new >> log && sleep 0.2 && rmdir inside";
    let waiters = [(); 4].map(|()| rig.join("x --ttl 4", job));
    cluster.member(0).freeze();
    holder.exits(76);
    // The holder leaves shortly before its TTL is over, and every session must be past it.
    std::thread::sleep(Duration::from_secs(3));
    cluster.member(0).thaw();
    waiters.into_iter().for_each(|mut waiter| _ = waiter.exits(0));
    assert_eq!(rig.read("log").trim_start_matches("old\n"), "new\n".repeat(4));
}

fn a_job_does_not_start_on_a_lease_that_is_running_out(rig: &Rig) {
    let proxy = rig.cluster.unwrap().member(0).proxy();
    // To make the store can take longer than this run has to connect.
    rig.run("x", "true").exits(0);
    let words = format!("x --ttl 10 -w 8 --connect-timeout 3 --ready ./ready --url {}", proxy.url(&rig.root));
    // After that long a silence, 3 to 4.2 s of the lease are left: enough for a grant, but not for a job.
    rig.script("ready", "#!/bin/sh\ntouch asked; sleep 4.8");
    let mut run = rig.run(&words, "echo ran; exec sleep 60");
    eventually("the run's turn", || rig.path("asked").exists());
    proxy.swallow();
    run.exits(69).prints("");
}

fn a_timeout_holds_on_a_silent_service(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let _holder = rig.hold("x", IDLE);
    let mut interrupted = rig.join(&format!("{words} --connect-timeout 10m"), "echo ran");
    proxy.swallow();
    interrupted.signal(Signal::TERM);
    interrupted.exits(143).prints("");
    rig.run(&format!("{words} -w 0.5 --connect-timeout 10m"), "echo ran").exits(69).prints("");
    rig.run(&format!("{words} -n --connect-timeout 0.5"), "echo ran").exits(69).prints("");
}

fn an_unconfirmed_release_keeps_the_jobs_code(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder = rig.hold(&format!("{words} --connect-timeout 10m"), "echo up; read -r _; exit 3");
    proxy.swallow();
    holder.end_input().exits(3).says("has not confirmed the release");
}

fn a_job_outlasts_its_ttl_and_a_dropped_connection(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let mut holder = rig.hold(&words, "echo up; sleep 13; fairlock check");
    proxy.cut();
    holder.exits(0);
}

fn another_spelling_of_the_address_still_re_enters(rig: &Rig) {
    let (_proxy, words) = detour(rig);
    rig.run(&words, "fairlock run -n x echo inside").exits(0).prints("inside\n");
}

/// A server with stock timing, which grants any TTL.
fn stock(shared: &Rig) -> Cluster {
    match shared.cluster.unwrap().service() {
        service @ (Service::Etcd | Service::Postgres) => Cluster::start(service),
        service => {
            Cluster::builder(service).tick(Duration::from_secs(2)).config("maxSessionTimeout=600000").start()
        }
    }
}

fn a_job_survives_a_server_that_stops_for_four_seconds(shared: &Rig) {
    let cluster = stock(shared);
    let rig = Rig::at(&cluster, unique_root());
    // The lease is a sawtooth, so each meets the outage at another age.
    let holders = [(); 6].map(|()| {
        std::thread::sleep(Duration::from_secs(1));
        rig.hold("x --shared", "echo up; read -r _; fairlock check")
    });
    cluster.member(0).freeze();
    std::thread::sleep(Duration::from_secs(4));
    cluster.member(0).thaw();
    holders.into_iter().for_each(|mut holder| _ = holder.end_input().exits(0).is_silent());
}

fn a_release_lands_after_the_command_has_returned(shared: &Rig) {
    let cluster = stock(shared);
    let (rig, proxy) = (Rig::at(&cluster, unique_root()), cluster.member(0).proxy());
    let mut holder =
        rig.hold(&format!("x --ttl 10m --connect-timeout 1 --url {}", proxy.url(&rig.root)), IDLE);
    let (supervisor, mut next) = (holder.supervisor(), rig.join("x", "true"));
    proxy.refuse();
    holder.end_input().exits(0).says("has not confirmed the release");
    assert_eq!(rig.tickets("x").len(), 2);
    proxy.heal();
    next.exits(0);
    eventually("the supervisor to go", || !is_alive(supervisor));
}

fn a_silent_first_host_does_not_use_up_a_short_wait(rig: &Rig) {
    let (cluster, (proxy, _)) = (rig.cluster.unwrap(), detour(rig));
    proxy.swallow();
    let url = cluster.service().url([proxy.address(), cluster.member(0).address()], &rig.root);
    // On ZooKeeper the first host is chosen at random.
    for _ in 0..6 {
        rig.run(&format!("x --ttl 1m -w 2 --url {url}"), "true").exits(0).is_silent();
    }
}

fn a_cluster_without_a_leader_is_waited_for(shared: &Rig) {
    let cluster = Cluster::builder(shared.cluster.unwrap().service()).members(2).start();
    let rig = Rig::at(&cluster, unique_root());
    cluster.member(1).kill();
    eventually("the quorum to be missed", || !cluster.member(0).is_ready());
    let mut run = rig.run("x --connect-timeout 5", "echo ran");
    run.await_message("still trying");
    cluster.member(1).restart();
    run.exits(0).prints("ran\n");
}

#[test]
#[cfg(feature = "zookeeper")]
#[ignore = "needs ZooKeeper"]
fn a_server_that_is_full_is_waited_for() {
    let cluster = Cluster::builder(Service::ZooKeeper).config("maxClientCnxns=2").start();
    let rig = Rig::at(&cluster, unique_root());
    let holders = [(); 2].map(|()| rig.hold("x --shared", IDLE));
    let runs = [(); 8].map(|()| rig.run("x --connect-timeout 1", "true"));
    runs.iter().for_each(|run| run.await_message("maxClientCnxns"));
    holders.into_iter().for_each(|mut holder| _ = holder.end_input().exits(0));
    runs.into_iter().for_each(|mut run| _ = run.exits(0));
}
