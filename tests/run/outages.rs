//! Runs whose service falls silent.
#![cfg(any(feature = "zookeeper", feature = "etcd"))]

use crate::rig::{IDLE, Rig, STUBBORN};
use crate::support::{Cluster, Proxy, unique_root};

on_services!(
    silence_ends_the_tree_before_the_next_holder_starts,
    silence_cuts_a_long_grace_short,
    a_frozen_server_never_runs_two_jobs_at_once,
    a_timeout_holds_on_a_silent_service,
    an_unconfirmed_release_keeps_the_jobs_code,
    a_job_outlasts_its_ttl_and_a_dropped_connection,
    another_spelling_of_the_address_still_re_enters,
);

/// A proxy, and the words to run on `x` through it.
fn detour(rig: &Rig) -> (Proxy, String) {
    let proxy = rig.cluster.unwrap().member(0).proxy();
    let words = format!("x --ttl 4 --url {}", proxy.url(&rig.root));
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
    std::thread::sleep(std::time::Duration::from_secs(3));
    cluster.member(0).thaw();
    waiters.into_iter().for_each(|mut waiter| _ = waiter.exits(0));
    assert_eq!(rig.read("log").trim_start_matches("old\n"), "new\n".repeat(4));
}

fn a_timeout_holds_on_a_silent_service(rig: &Rig) {
    let (proxy, words) = detour(rig);
    let _holder = rig.hold("x", IDLE);
    let mut interrupted = rig.join(&format!("{words} --connect-timeout 10m"), "echo ran");
    proxy.swallow();
    interrupted.signal(rustix::process::Signal::TERM);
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
    let mut holder = rig.hold(&words, "echo up; sleep 5; fairlock check");
    proxy.cut();
    holder.exits(0);
}

fn another_spelling_of_the_address_still_re_enters(rig: &Rig) {
    let (_proxy, words) = detour(rig);
    rig.run(&words, "fairlock run -n x echo inside").exits(0).prints("inside\n");
}
