//! What a grant costs the server, by its own counters.

use std::time::Instant;

use super::*;
use crate::expect::LONG_HOLD;
use crate::support::{Cluster, Service, eventually};

fn metric(cluster: &Cluster, name: &str) -> u32 {
    cluster.member(0).metric(name) as u32
}

#[test]
#[ignore = "needs etcd"]
fn a_hand_off_is_one_write_and_no_listing() {
    const WAITERS: u32 = 30;
    let cluster = Cluster::start(Service::Etcd);
    let proxy = cluster.member(0).proxy();
    let clients: Vec<_> = (0..=WAITERS).map(|_| connect(&proxy.url("/r"))).collect();
    let mut holder = hold(&clients[0], "a");
    let waiters: Vec<_> = clients[1..].iter().map(|client| enqueue(client, "a")).collect();
    await_watches(&cluster, 1 + 2 * WAITERS);
    eventually("the time of the grant", || clients[0].queue("a").unwrap()[0].held_since().is_some());

    // Only a listing names the end of the lock's range.
    let listing = proxy.arm(support::Pick::next().containing("/r/a0"), support::Action::LoseReply);
    let writes = metric(&cluster, "etcd_server_proposals_committed_total");
    let mut hand_offs = Vec::new();
    for waiter in waiters {
        let start = Instant::now();
        holder.release().unwrap();
        hand_offs.push(start..Instant::now());
        holder = granted(waiter);
    }
    let writes = metric(&cluster, "etcd_server_proposals_committed_total") - writes;
    let ends = hand_offs[1..].iter().map(|next| next.end).chain([Instant::now()]);
    let long_holds = hand_offs.iter().zip(ends).filter(|(own, end)| *end - own.start >= LONG_HOLD).count();
    assert!(
        (WAITERS..=WAITERS + long_holds as u32).contains(&writes),
        "{writes} with {long_holds} long holds"
    );
    assert!(!listing.fired());
    clients[0].queue("a").unwrap();
    assert!(listing.fired());
}

#[test]
#[ignore = "needs etcd"]
fn a_sessions_waiters_share_one_stream_and_leave_no_watch() {
    const WAITERS: u32 = 300;
    let cluster = Cluster::start(Service::Etcd);
    let client = connect(&cluster.url("/r"));
    let waiters: Vec<_> = (0..WAITERS).map(|_| enqueue(&client, "a")).collect();
    await_watches(&cluster, WAITERS);
    assert_eq!(metric(&cluster, "etcd_debugging_mvcc_watch_stream_total"), 1);
    waiters.into_iter().for_each(|waiter| granted(waiter).release().unwrap());
    await_watches(&cluster, 0);
}
