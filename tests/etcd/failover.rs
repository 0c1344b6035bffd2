//! Three members, of which the clients' first choice fails, at the default TTL.

use std::time::{Duration, Instant};

use super::*;
use crate::support::{Cluster, Service, eventually};

/// The address of all members, starting with `first`.
fn url_from(cluster: &Cluster, first: usize) -> String {
    Service::Etcd.url((0..3).map(|offset| cluster.member((first + offset) % 3).address()), "/r")
}

fn ride_out(on_leader: bool, fail: fn(&Cluster, usize)) {
    let cluster = Cluster::builder(Service::Etcd).members(3).peer_proxies().start();
    let victim = (cluster.leader() + usize::from(!on_leader)) % 3;
    let url = url_from(&cluster, victim);
    let (holder, mut waiter) = (hold(&connect(&url), "a"), enqueue(&connect(&url), "a"));
    let id = waiter.id();

    fail(&cluster, victim);
    let (failed, ttl) = (Instant::now(), holder.ttl().unwrap());
    let mut least = ttl;
    eventually("a renewal that began after the failure", || {
        assert!(!holder.is_lost());
        let left = holder.lease_left().unwrap();
        least = least.min(left);
        left + failed.elapsed() > ttl * 9 / 10 + Duration::from_millis(200)
    });
    assert!(least > ttl / 4, "the lease fell to {least:?}, where the command stops its job");
    println!("the least lease left was {least:?}");

    let mut newcomer = enqueue(&connect(&url), "a");
    assert_waiting(&mut waiter);
    holder.release().unwrap();
    let guard = granted(waiter);
    assert_eq!(guard.id(), id);
    assert_waiting(&mut newcomer);
    guard.release().unwrap();
    granted(newcomer).release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_killed_leader_costs_nobody_their_place() {
    ride_out(true, |cluster, member| cluster.member(member).kill());
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_leader_costs_nobody_their_place() {
    ride_out(true, |cluster, member| cluster.member(member).freeze());
}

#[test]
#[ignore = "needs etcd"]
fn an_isolated_leader_costs_nobody_their_place() {
    ride_out(true, Cluster::isolate);
}

#[test]
#[ignore = "needs etcd"]
fn an_isolated_follower_costs_nobody_their_place() {
    ride_out(false, Cluster::isolate);
}

#[test]
#[ignore = "needs etcd"]
fn a_holder_that_reaches_only_a_deposed_leader_knows_before_its_successor_starts() {
    let cluster = Cluster::builder(Service::Etcd).members(3).peer_proxies().start();
    let leader = cluster.leader();
    let holder = hold(&connect_with_ttl(&cluster.member(leader).url("/r"), Duration::from_secs(3)), "a");
    let waiter = enqueue(&connect(&cluster.member((leader + 1) % 3).url("/r")), "a");
    cluster.isolate(leader);
    let successor = granted(waiter);
    assert!(holder.is_lost() && successor.fence() > holder.fence());
}
