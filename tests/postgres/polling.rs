//! Behind a pooler, waiters ask. Those that are far back do so seldom, and those that may be next do not.

use std::time::Duration;

use fairlock::{Acquire, Client, Ticket};
use futures_util::future::join_all;

use super::site::{Site, client_with, ok};
use crate::expect::eventually;
use crate::support::{Cluster, Proxy, Service};

/// The request with this number.
type Request = fn(&Client, usize) -> Acquire;

const AHEAD: usize = 200;

/// The last of a queue, whose requests are counted.
struct Waiter {
    proxy: Proxy,
    _tickets: Vec<Ticket>,
}

impl Waiter {
    async fn behind(site: &Site<'_>, ahead: usize, request: Request) -> Waiter {
        let crowd = client_with(&site.direct_url(), Duration::from_secs(60));
        let mut tickets = join_all((0..ahead).map(|number| ok(request(&crowd, number).enqueue()))).await;
        let proxy = site.server.proxy();
        let client = client_with(&proxy.url(&site.root), Duration::from_secs(15));
        tickets.push(ok(request(&client, ahead).enqueue()).await);
        Waiter { proxy, _tickets: tickets }
    }

    fn requests(&self) -> u64 {
        self.proxy.counters().requests
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_a_waiter_with_many_turns_ahead_of_it_asks_seldom() {
    let far_back: [Request; 3] = [
        |client, _| client.mutex("mutex").unwrap().lock(),
        |client, _| client.semaphore("semaphore", 4).unwrap().acquire(),
        |client, _| client.pool("pool", ["a", "b"]).unwrap().acquire(),
    ];
    let next: [Request; 3] = [
        |client, number| {
            let lock = client.rwlock("readers").unwrap();
            if number < AHEAD { lock.read() } else { lock.write() }
        },
        |client, _| client.semaphore("wide", AHEAD as u32).unwrap().acquire(),
        |client, number| {
            client.pool("lists", [if number < AHEAD - 1 { "a" } else { "b" }]).unwrap().acquire()
        },
    ];
    let site = Site::on(Cluster::shared_with(Service::Postgres, true));
    // It asks two or three times a second.
    let clock = Waiter::behind(&site, 15, |client, _| client.mutex("near").unwrap().lock()).await;
    let mut waiters = Vec::new();
    for request in far_back.into_iter().chain(next) {
        waiters.push(Waiter::behind(&site, AHEAD, request).await);
    }
    // A round counts once each waiter has found its place, and every slot has been claimed.
    eventually("a round in which only those far back ask less", async || {
        let before = Vec::from_iter(waiters.iter().map(Waiter::requests));
        let end = clock.requests() + 20;
        eventually("the round to end", async || clock.requests() >= end).await;
        let asked =
            Vec::from_iter(waiters.iter().zip(before).map(|(waiter, before)| waiter.requests() - before));
        println!("{asked:?}");
        let (far_back, next) = asked.split_at(far_back.len());
        far_back.iter().all(|&count| count <= 12) && next.iter().all(|&count| count >= 15)
    })
    .await;
}
