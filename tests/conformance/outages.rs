//! The service is out of reach for less than a TTL, or from the start.

use std::time::{Duration, Instant};

use fairlock::ErrorKind::{Busy, Lost, Revoked, Unreachable};
use fairlock::{Client, Result};

use super::rig::{Backend, Rig, builder, fails, ok, pause, soon, waits};
use crate::support::Port;

cases! { on_services:
    a_release_made_offline_goes_through_on_return,
    a_guard_dropped_offline_goes_on_return,
    an_unconfirmed_release_says_so_and_goes_on,
    a_waiter_that_was_offline_acquires_in_its_place,
    a_reconnection_grants_nothing,
    a_removal_made_while_offline_is_noticed_on_return,
    holders_waiters_and_fences_survive_a_restart,
    a_dead_endpoint_is_passed_over,
    a_timeout_on_a_closed_port_is_unreachable,
    a_timeout_on_a_frozen_server_is_unreachable,
    a_timeout_in_a_queue_gone_silent_is_unreachable,
}

const TIMEOUT: Duration = Duration::from_secs(2);

async fn a_release_made_offline_goes_through_on_return(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    let witness = ok(client.mutex("witness").unwrap().lock()).await;
    let holder = ok(client.mutex("job").unwrap().lock()).await;
    let mut next = ok(rig.mutex("job").enqueue()).await;
    proxy.refuse();
    let mut releasing = Box::pin(holder.release());
    waits(&mut releasing).await;
    waits(&mut next).await;
    proxy.heal();
    ok(releasing).await;
    drop(ok(next).await);
    ok(witness.release()).await;
}

async fn a_guard_dropped_offline_goes_on_return(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    let mutex = client.mutex("job").unwrap();
    let witness = ok(client.mutex("witness").unwrap().lock()).await;
    let (holder, waiter) = (ok(mutex.lock()).await, ok(mutex.enqueue()).await);
    let mut next = ok(rig.mutex("job").enqueue()).await;
    proxy.refuse();
    drop((waiter, holder));
    waits(&mut next).await;
    proxy.heal();
    drop(ok(next).await);
    ok(witness.release()).await;
}

async fn an_unconfirmed_release_says_so_and_goes_on(rig: &Rig) {
    let next = rig.mutex("job");
    let (proxy, settings) = rig.proxy();
    let holder = ok(rig.keep(settings.connect_timeout(TIMEOUT * 2)).mutex("job").unwrap().lock()).await;
    proxy.refuse();
    fails(Unreachable, holder.release()).await;
    proxy.heal();
    drop(ok(next.lock()).await);
}

async fn a_waiter_that_was_offline_acquires_in_its_place(rig: &Rig) {
    if rig.backend == Backend::Etcd {
        rig.own_server();
    }
    let (proxy, settings) = rig.proxy();
    let holder = ok(rig.mutex("job").lock()).await;
    let mut away = ok(rig.keep(settings).mutex("job").unwrap().enqueue()).await;
    let (id, mut last) = (away.id(), ok(rig.mutex("job").enqueue()).await);
    waits(&mut away).await;
    proxy.refuse();
    ok(holder.release()).await;
    if rig.backend == Backend::Etcd {
        // The release drops out of the history that a watch could replay.
        let put = rig.cluster().etcdctl(&["put", "--write-out=json", "/elsewhere", "x"]);
        let revision =
            serde_json::from_str::<serde_json::Value>(&put).unwrap()["header"]["revision"].to_string();
        rig.cluster().etcdctl(&["compact", "--physical", &revision]);
    }
    waits(&mut last).await;
    proxy.heal();
    let guard = ok(away).await;
    assert_eq!(guard.id(), id);
    ok(guard.release()).await;
    drop(ok(last).await);
}

async fn a_reconnection_grants_nothing(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let (first, second) = (rig.keep(settings.clone()), rig.keep(settings));
    let holder = ok(first.mutex("job").unwrap().lock()).await;
    let mut next = ok(second.mutex("job").unwrap().enqueue()).await;
    for _ in 0..3 {
        proxy.cut();
        assert_eq!(ok(next.position()).await, 1);
        waits(&mut next).await;
    }
    ok(holder.release()).await;
    ok(ok(next).await.release()).await;
}

async fn a_removal_made_while_offline_is_noticed_on_return(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    let removed = ok(client.mutex("removed").unwrap().lock()).await;
    let asked = ok(client.mutex("asked").unwrap().lock()).await;
    let holder = ok(rig.mutex("job").lock()).await;
    let mut waiter = ok(client.mutex("job").unwrap().enqueue()).await;
    waits(&mut waiter).await;
    proxy.refuse();
    rig.delete_ticket("removed", 0).await;
    ok(rig.observer().revoke("asked", None)).await;
    // Both its own removal and its turn are waiting for the waiter when it comes back.
    rig.delete_ticket("job", 1).await;
    ok(holder.release()).await;
    let _next = ok(rig.mutex("job").lock()).await;
    proxy.heal();
    fails(Revoked, waiter).await;
    assert_eq!(soon(removed.lost()).await.kind(), Lost);
    soon(asked.revoked()).await;
    ok(asked.release()).await;
}

async fn holders_waiters_and_fences_survive_a_restart(rig: &Rig) {
    let server = rig.own_server().unwrap();
    let holder = ok(rig.mutex("job").lock()).await;
    let mut next = ok(rig.mutex("job").enqueue()).await;
    let (id, mut fences) = (next.id(), vec![holder.fence()]);
    server.restart();
    server.wait_ready();
    let late = rig.mutex("job");
    fails(Busy, late.try_lock()).await;
    waits(&mut next).await;
    ok(holder.release()).await;
    let next = ok(next).await;
    assert_eq!(next.id(), id);
    fences.push(next.fence());
    ok(next.release()).await;
    fences.push(ok(late.lock()).await.fence());
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn a_dead_endpoint_is_passed_over(rig: &Rig) {
    let closed = Port::reserve();
    let url = rig.url().replace("://", &format!("://{},", closed.address()));
    for _ in 0..4 {
        ok(ok(rig.keep(builder(&url)).mutex("job").unwrap().try_lock()).await.release()).await;
    }
}

/// The upper bound is loose, but far below the 30 s connect timeout, which is the next limit.
async fn gives_up<T: std::fmt::Debug>(work: impl IntoFuture<Output = Result<T>>) {
    let start = Instant::now();
    let error = fails(Unreachable, work).await;
    assert!((TIMEOUT * 9 / 10..TIMEOUT * 4).contains(&start.elapsed()), "{:?}: {error}", start.elapsed());
    assert!(error.to_string().contains("127.0.0.1"), "{error}");
}

async fn every_new_client_gives_up(url: &str) {
    let hasty = || builder(url).connect_timeout(TIMEOUT);
    let mutex = |client: Result<Client>| client.unwrap().mutex("job").unwrap();
    let (inspector, locker) = (hasty().build().unwrap(), builder(url).build().unwrap());
    tokio::join!(
        gives_up(hasty().connect()),
        gives_up(mutex(builder(url).build()).lock().timeout(TIMEOUT)),
        gives_up(mutex(hasty().build()).lock()),
        gives_up(mutex(hasty().build()).try_lock()),
        gives_up(locker.lock_all(["a", "b"]).timeout(TIMEOUT)),
        gives_up(inspector.queue("job")),
    );
}

async fn a_timeout_on_a_closed_port_is_unreachable(rig: &Rig) {
    let closed = Port::reserve();
    every_new_client_gives_up(&rig.service().unwrap().url([closed.address()], "/locks")).await;
}

async fn a_timeout_on_a_frozen_server_is_unreachable(rig: &Rig) {
    let server = rig.own_server().unwrap();
    let (mutex, url) = (rig.mutex("job"), rig.url());
    ok(ok(mutex.lock()).await.release()).await;
    server.freeze();
    tokio::join!(gives_up(mutex.lock().timeout(TIMEOUT)), every_new_client_gives_up(&url));
    server.thaw();
    // The abandoned ticket is made only now, and has to go again.
    ok(ok(mutex.lock()).await.release()).await;
}

async fn a_timeout_in_a_queue_gone_silent_is_unreachable(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    ok(client.names()).await;
    let holder = ok(rig.mutex("job").lock()).await;
    let silence = async {
        rig.queue_reaches("job", 2).await;
        pause().await;
        proxy.swallow();
    };
    tokio::join!(gives_up(client.mutex("job").unwrap().lock().timeout(TIMEOUT)), silence);
    proxy.heal();
    rig.queue_reaches("job", 1).await;
    ok(holder.release()).await;
}
