//! What a hand-off on ZooKeeper sets in motion, counted by proxies while nobody joins the queue.
//!
//! Each contender that takes a turn has a proxy of its own, which tells who was woken. The rest share one,
//! and every notification to them counts as another waiter woken.

use std::thread::sleep;
use std::time::Duration;

use fairlock::blocking::Client;

use crate::report::{Bound, Report, Table, number};
use crate::stage::{Lock, Site, Stage, TTL};
use crate::support::{Counters, Proxy, wait_for};

const HANDOFFS: usize = 8;
const SHARED_SESSIONS: usize = 32;

pub fn run(stage: &Stage) -> Report {
    let mut table = Table::new(&["Waiters", "Woken", "Listings", "Requests", "Notifications", "Bytes"]);
    let (mut woken, mut listings) = (0.0, 0.0);
    for depth in stage.options.size([16, 256, 2000], [10, 20, 50]) {
        eprintln!("queueing {depth} waiters");
        let costs = hand_off(&stage.lock(stage.zookeeper()), depth).expect("hand the lock on");
        for cost in &costs {
            (woken, listings) = (cost[0].max(woken), cost[1].max(listings));
        }
        let mean =
            |column| number(costs.iter().map(|cost: &[f64; 5]| cost[column]).sum::<f64>() / HANDOFFS as f64);
        table.row([number(depth as f64)].into_iter().chain((0..5).map(mean)));
    }
    let mut report = Report::new(format!("Mean of {HANDOFFS} hand-offs at each depth."), table);
    report.target("most waiters woken by a hand-off", Bound::Exactly(1.0), "", Some(woken));
    report.target("most listings in a hand-off", Bound::Exactly(0.0), "", Some(listings));
    report
}

/// The figures of the table's columns, for each hand-off.
fn hand_off(lock: &Lock, depth: usize) -> fairlock::Result<Vec<[f64; 5]>> {
    let Site::Server(cluster) = lock.site else { unreachable!("this scenario runs on ZooKeeper") };
    let proxies: Vec<_> = (0..HANDOFFS + 2).map(|_| cluster.member(0).proxy()).collect();
    let (shared, own) = proxies.split_last().expect("there are several");
    let connect =
        |proxy: &Proxy| fairlock::Client::builder(&proxy.url(lock.root())).ttl(TTL).build().map(Client::from);
    let routes = own.iter().chain([shared; SHARED_SESSIONS]);
    let clients = routes.map(connect).collect::<fairlock::Result<Vec<_>>>()?;
    let (first, rest) = clients.split_at(own.len());

    let mut guard = first[0].mutex(Lock::NAME)?.lock().wait()?;
    let waiters = first[1..].iter().chain(rest.iter().cycle()).take(depth);
    let mut tickets =
        waiters.map(|client| client.mutex(Lock::NAME)?.enqueue()).collect::<fairlock::Result<Vec<_>>>()?;

    let mut costs = Vec::new();
    let mut before = settled(&proxies);
    for (releaser, ticket) in tickets.drain(..HANDOFFS).enumerate() {
        guard.release()?;
        guard = ticket.wait()?;
        let after = settled(&proxies);
        let change = |count: fn(&Counters) -> u64| -> Vec<_> {
            before.iter().zip(&after).map(|(before, after)| count(after) - count(before)).collect()
        };
        let mut notified = change(|counters| counters.notifications);
        let notifications = notified.iter().sum();
        notified[releaser] = 0;
        let woken = notified.pop().unwrap_or(0) + notified.iter().filter(|&&count| count > 0).count() as u64;
        let total = |count| change(count).iter().sum();
        let bytes = total(|counters| counters.bytes_to_server + counters.bytes_to_client);
        let (listings, requests) = (total(|counters| counters.listings), total(|counters| counters.requests));
        costs.push([woken, listings, requests, notifications, bytes].map(|count: u64| count as f64));
        before = after;
    }
    // From the back, so that nobody is woken to read the queue.
    tickets.into_iter().rev().for_each(drop);
    clients.iter().rev().try_for_each(Client::close)?;
    Ok(costs)
}

/// The counters, once they have stopped moving.
fn settled(proxies: &[Proxy]) -> Vec<Counters> {
    let read = || proxies.iter().map(Proxy::counters).collect::<Vec<_>>();
    wait_for("the traffic to stop", || {
        let before = read();
        sleep(Duration::from_millis(80));
        Some(read()).filter(|after| *after == before)
    })
}
