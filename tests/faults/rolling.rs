//! With the default TTL and the services' default timing, the loss of one member costs nobody anything.
//!
//! One lock is contended throughout. For each fault a new holder connects to the member that will be hit,
//! and keeps another lock, with a waiter behind it, until its lease has been renewed through the others.

use std::time::Duration;

use super::history::{Fault, Mode, Seconds, Step, now};
use super::holds;
use super::stage::{Lingerer, MEMBERS, Stage};
use super::summary::Summary;
use crate::support::{Cluster, Service};

const DEFAULT_TTL: Duration = Duration::from_secs(15);

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_members_are_killed_in_turn() {
    kill_in_turn(Service::ZooKeeper);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_members_are_killed_in_turn() {
    kill_in_turn(Service::Etcd);
}

/// A frozen leader is another matter: the ensemble commits nothing for `syncLimit` ticks.
#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_follower_is_frozen() {
    let mut stage = start(Service::ZooKeeper);
    let follower = stage.follower();
    ride_out(&mut stage, follower, Fault::FollowerFrozen);
    finish(stage, "a follower frozen");
}

/// The leader thaws well within the TTL. Later, etcd before 3.4.31 and 3.5.13 may revoke live leases.
#[test]
#[ignore = "needs etcd"]
fn etcd_follower_and_leader_are_frozen() {
    let mut stage = start(Service::Etcd);
    let follower = stage.follower();
    ride_out(&mut stage, follower, Fault::FollowerFrozen);
    let leader = stage.cluster.leader();
    ride_out(&mut stage, leader, Fault::LeaderFrozen);
    finish(stage, "a follower and the leader frozen");
}

fn kill_in_turn(service: Service) {
    let mut stage = start(service);
    let mut members = MEMBERS;
    stage.random.shuffle(&mut members);
    for member in members {
        let leads = stage.cluster.leader() == member;
        ride_out(&mut stage, member, if leads { Fault::LeaderKilled } else { Fault::FollowerKilled });
    }
    let summary = finish(stage, "each member killed");
    assert!(summary.faults.contains_key(&Fault::LeaderKilled), "the leader was spared");
}

fn start(service: Service) -> Stage {
    let cluster = match service {
        Service::ZooKeeper => Cluster::builder(service)
            .tick(Duration::from_secs(2))
            .config("initLimit=10")
            .config("syncLimit=5"),
        _ => Cluster::builder(service),
    };
    let mut stage = Stage::start(cluster, None);
    for (member, locks) in [["busy", "busy"], ["busy", "long"], ["busy", "busy"]].into_iter().enumerate() {
        stage.spawn(locks.map(|lock| (lock.into(), Mode::Mutex)).into(), &[member]);
    }
    stage.heal();
    stage
}

fn ride_out(stage: &mut Stage, member: usize, fault: Fault) {
    let victim = stage.spawn(vec![("long".into(), Mode::Mutex)], &[member]);
    let holder = stage.linger(victim, 0);
    stage.contenders[&victim].confine(&MEMBERS);
    // A new session has more lease left than one that lives by its heartbeats.
    wait_for_renewal(stage, holder, now());
    stage.dawdle(DEFAULT_TTL / 8);

    let frozen = matches!(fault, Fault::LeaderFrozen | Fault::FollowerFrozen);
    let struck = stage.note_fault(fault, victim);
    if frozen {
        stage.cluster.member(member).freeze()
    } else {
        stage.cluster.member(member).kill()
    }
    wait_for_renewal(stage, holder, struck);
    stage
        .wait_for("ten grants without the member", struck, |history| holds::gather(history).get(9).map(drop));
    if frozen {
        stage.cluster.member(member).thaw()
    } else {
        stage.cluster.member(member).restart()
    }
    stage.cluster.wait_ready();
    stage.heal();
}

/// Waits until the lease reaches further than anything sent before `time` could have made it.
fn wait_for_renewal(stage: &mut Stage, holder: Lingerer, time: Seconds) {
    let beyond = time + 0.9 * DEFAULT_TTL.as_secs_f64();
    stage.wait_for_step("the lease to be renewed", holder, |at, step| match step {
        Step::Valid { left: Some(left) } => at + left > beyond,
        Step::Lost { why } => panic!("at {at}, {why}"),
        _ => false,
    });
}

fn finish(mut stage: Stage, title: &str) -> Summary {
    let summary = stage.finish(title);
    assert_eq!((summary.losses, summary.rejoins), (0, 0), "a holder lost its lock, or a waiter its place");
    // That is where the command begins to stop its job.
    let quarter = DEFAULT_TTL.as_secs_f64() / 4.0;
    assert!(summary.least_left.is_some_and(|left| left > quarter), "a lease fell to a quarter of the TTL");
    summary
}
