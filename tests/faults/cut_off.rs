//! A holder whose only member is cut off from its peers knows before its successor starts.
//!
//! The member stays reachable, so only a lease that rests on the word of a quorum ends in time. Several
//! holders are cut off at once, each in another phase of its heartbeats.

use std::time::{Duration, Instant};

use super::history::{Fault, Mode, Step};
use super::stage::{MEMBERS, Stage, all_but, run_length};
use crate::support::{Builder, Cluster, Service, eventually};

const HOLDERS: usize = 3;

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_follower() {
    run(zookeeper(Duration::from_millis(200)), Duration::from_secs(4), Fault::FollowerCutOff);
}

/// The shortest TTL that ZooKeeper grants, where a follower is slowest to tell the leader of a heartbeat.
#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_follower_with_a_ttl_of_two_ticks() {
    run(zookeeper(Duration::from_secs(2)), Duration::from_secs(4), Fault::FollowerCutOff);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_leader() {
    run(zookeeper(Duration::from_millis(200)), Duration::from_secs(4), Fault::LeaderCutOff);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_follower() {
    run(Cluster::builder(Service::Etcd), Duration::from_secs(4), Fault::FollowerCutOff);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_leader() {
    run(Cluster::builder(Service::Etcd), Duration::from_secs(4), Fault::LeaderCutOff);
}

/// Creates wait in the follower, with reconnects behind them, while their sessions carry on elsewhere. When
/// the link is back the leader applies some of them, and those tickets must not block the queue.
#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_follower_delivers_creates_late() {
    let cluster = zookeeper(Duration::from_millis(200)).peer_proxies();
    let mut stage = Stage::start(cluster, Some(Duration::from_secs(20)));
    let follower = stage.follower();
    let tasks: Vec<_> = (0..8).map(|lock| (format!("lock-{lock}"), Mode::Mutex)).collect();
    let contenders = [(); 2].map(|()| stage.spawn(tasks.clone(), &[follower]));
    stage.demand_progress();

    stage.note_fault(Fault::FollowerCutOff, contenders[0]);
    stage.cluster.isolate(follower);
    for contender in contenders {
        let proxy = &stage.contenders[&contender].proxies[follower];
        let before = proxy.counters();
        eventually("two tries to reconnect", || proxy.counters().connections >= before.connections + 2);
        stage.contenders[&contender].confine(&all_but(follower));
    }
    stage.demand_progress();
    stage.heal();
    stage.finish("creates delivered late");
}

/// Its members put up with four minutes of silence from their peers.
fn zookeeper(tick: Duration) -> Builder {
    let limit = |name, seconds: u128| format!("{name}={}", 1000 * seconds / tick.as_millis());
    Cluster::builder(Service::ZooKeeper)
        .tick(tick)
        .config(limit("syncLimit", 240))
        .config(limit("initLimit", 10))
}

fn run(cluster: Builder, ttl: Duration, fault: Fault) {
    let mut stage = Stage::start(cluster.peer_proxies(), Some(ttl));
    let tasks: Vec<_> = (0..HOLDERS).map(|lock| (format!("lock-{lock}"), Mode::Mutex)).collect();
    let successor = stage.spawn(tasks.clone(), &MEMBERS);
    let mut holders = Vec::new();
    for task in tasks {
        holders.push(stage.spawn(vec![task], &MEMBERS));
        stage.dawdle(ttl / 8);
    }
    stage.demand_progress();
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds == 0 || start.elapsed() < run_length() {
        cut_off(&mut stage, fault, ttl, &holders, successor);
        rounds += 1;
    }

    let summary = stage.finish(&format!("{fault:?} with a TTL of {ttl:?}"));
    assert!(summary.lost_margins.len() >= rounds * HOLDERS, "too few takeovers");
    assert!(summary.lost_margins.iter().all(|&margin| margin > 0.0), "lost() fired too late");
}

fn cut_off(stage: &mut Stage, fault: Fault, ttl: Duration, holders: &[usize], successor: usize) {
    let is_zookeeper = stage.cluster.service() == Service::ZooKeeper;
    let member = if fault == Fault::LeaderCutOff { stage.cluster.leader() } else { stage.follower() };
    stage.contenders[&successor].confine(&all_but(member));
    holders.iter().for_each(|holder| stage.contenders[holder].confine(&[member]));
    let holders: Vec<_> = holders.iter().map(|&holder| stage.linger(holder, 0)).collect();
    // By then only heartbeats keep the sessions, and the service has no later request to count from.
    std::thread::sleep(ttl / 2);
    stage.dawdle(ttl / 2);

    stage.note_fault(fault, holders[0].turn.contender);
    stage.cluster.isolate(member);
    if is_zookeeper && fault == Fault::LeaderCutOff {
        // Left alone, both sides would give up together. This way the others elect a leader at once.
        all_but(member).into_iter().for_each(|other| stage.cluster.member(other).restart());
        stage.cluster.wait_ready();
    }
    for holder in holders {
        stage.wait_until_passed_on(holder);
        stage.wait_for_step("the gate to refuse the old holder", holder, |_, step| *step == Step::Refused);
    }
    if is_zookeeper {
        let member = stage.cluster.member(member);
        assert!(member.is_ready(), "the member stopped serving, so it deceived nobody");
        assert_eq!(member.is_leader(), fault == Fault::LeaderCutOff);
    }
    stage.heal();
}
