//! A hold ends on time, and its holder knows before anyone else can start.

use std::time::{Duration, Instant};

use fairlock::ErrorKind::{Busy, Lost};
use fairlock::{Guard, Ticket};

use super::rig::{Rig, SHORT_TTL, eventually, fails, ok, soon, waits};
use crate::support::log::warnings;

cases! { everywhere:
    max_hold_ends_a_stuck_hold,
    max_hold_counts_from_the_grant,
    a_guard_shows_the_ttl_that_was_granted,
}

cases! { on_services:
    a_healthy_hold_outlasts_its_ttl_in_a_busy_application,
    a_holder_in_silence_knows_before_its_successor_starts,
    a_holder_that_hears_nothing_stays_lost,
    a_client_outlives_its_session,
    an_expired_waiter_joins_again_at_the_back,
    a_waiter_that_is_cut_off_never_runs_beside_its_successor,
    a_lock_with_its_own_ttl_expires_alone,
}

/// `lost()` must have fired by the time that the successor is granted.
async fn succeed(holder: &Guard, next: Ticket) -> Guard {
    let mut next = Box::pin(ok(next));
    tokio::select! {
        biased;
        why = holder.lost() => assert_eq!(why.kind(), Lost),
        _ = &mut next => panic!("the successor started before the holder knew"),
    }
    assert!(holder.is_lost());
    let next = next.await;
    assert!(next.fence() > holder.fence());
    next
}

async fn max_hold_ends_a_stuck_hold(rig: &Rig) {
    let (mutex, limit) = (rig.mutex("job"), Duration::from_millis(500));
    for successor in [&mutex, &rig.mutex("job")] {
        let start = Instant::now();
        let stuck = ok(mutex.lock().max_hold(limit)).await;
        let next = succeed(&stuck, ok(successor.enqueue()).await).await;
        assert!(start.elapsed() >= limit);
        assert!(fails(Lost, stuck.release()).await.to_string().contains("max_hold"));
        ok(next.release()).await;
    }
}

async fn max_hold_counts_from_the_grant(rig: &Rig) {
    let limit = Duration::from_millis(300);
    let holder = ok(rig.mutex("job").lock()).await;
    let ticket = ok(rig.mutex("job").lock().max_hold(limit).enqueue()).await;
    tokio::time::sleep(limit * 2).await;
    let start = Instant::now();
    ok(holder.release()).await;
    soon(ok(ticket).await.lost()).await;
    assert!(start.elapsed() >= limit);
}

async fn a_guard_shows_the_ttl_that_was_granted(rig: &Rig) {
    let (mutex, asked) = (rig.mutex("job"), Duration::from_secs(20));
    let guard = ok(mutex.lock().ttl(asked)).await;
    assert_eq!(guard.ttl(), rig.service().map(|_| asked));
    assert_eq!(guard.lease_left().map(|left| !left.is_zero() && left < asked), rig.service().map(|_| true));
    ok(guard.release()).await;
    if rig.backend == crate::conformance::rig::Backend::ZooKeeper {
        let guard = ok(mutex.lock().ttl(Duration::from_secs(3600))).await;
        assert_eq!(guard.ttl(), Some(Duration::from_secs(600)), "the server's own limit");
    }
}

async fn a_healthy_hold_outlasts_its_ttl_in_a_busy_application(rig: &Rig) {
    let mutex = rig.mutex("job");
    let guard = ok(mutex.lock().ttl(SHORT_TTL)).await;
    // The thread that took the lock does nothing for its heartbeats.
    std::thread::sleep(SHORT_TTL * 3 / 2);
    fails(Busy, rig.mutex("job").try_lock()).await;
    ok(guard.release()).await;
}

async fn a_holder_in_silence_knows_before_its_successor_starts(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings.ttl(SHORT_TTL));
    let holder = ok(client.mutex("job").unwrap().lock()).await;
    let next = ok(rig.mutex("job").enqueue()).await;
    proxy.swallow();
    let next = succeed(&holder, next).await;
    assert_eq!(holder.lease_left(), Some(Duration::ZERO));
    proxy.heal();
    fails(Lost, holder.release()).await;
    ok(client.queue("job")).await;
    ok(next.release()).await;
}

/// The server goes on hearing the holder, so the session may well survive. The hold does not.
async fn a_holder_that_hears_nothing_stays_lost(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings.ttl(SHORT_TTL));
    let holder = ok(client.mutex("job").unwrap().lock()).await;
    proxy.swallow_replies();
    soon(holder.lost()).await;
    proxy.heal();
    let fresh = ok(client.mutex("other").unwrap().lock()).await;
    assert!(holder.is_lost() && !fresh.is_lost());
    fails(Lost, holder.release()).await;
}

async fn a_client_outlives_its_session(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings.ttl(SHORT_TTL));
    let (mutex, owner) = (client.mutex("job").unwrap(), client.reentrant_mutex("other").unwrap());
    let (old, entered) = (ok(mutex.lock()).await, ok(owner.lock()).await);
    proxy.refuse();
    rig.queue_reaches("job", 0).await;
    assert!(old.is_lost());
    proxy.heal();

    let new = ok(mutex.try_lock()).await;
    assert!(new.fence() > old.fence() && new.id() != old.id());
    assert!(!ok(client.is_current("job", old.fence())).await);
    fails(Lost, owner.lock()).await;
    fails(Lost, entered.release()).await;
    fails(Lost, old.release()).await;
    assert_eq!(rig.ids("job").await, [new.id()]);
    ok(new.release()).await;
}

async fn an_expired_waiter_joins_again_at_the_back(rig: &Rig) {
    let name = &format!("rejoined on {:?}", rig.backend);
    let (proxy, settings) = rig.proxy();
    let holder = ok(rig.mutex(name).lock()).await;
    let mut expired = ok(rig.keep(settings.ttl(SHORT_TTL)).mutex(name).unwrap().enqueue()).await;
    let (first_id, mut last) = (expired.id(), ok(rig.mutex(name).enqueue()).await);
    proxy.refuse();
    rig.queue_reaches(name, 2).await;
    waits(&mut last).await;
    proxy.heal();
    rig.queue_reaches(name, 3).await;
    let is_logged = |line: &str| line.contains(name) && line.contains("again at the back");
    eventually("the warning", async || warnings().lines().any(is_logged)).await;

    ok(holder.release()).await;
    let last = ok(last).await;
    waits(&mut expired).await;
    ok(last.release()).await;
    assert_ne!(ok(expired).await.id(), first_id);
}

/// The release reaches the waiter only after its session has gone and another holds the lock.
async fn a_waiter_that_is_cut_off_never_runs_beside_its_successor(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let holder = ok(rig.mutex("job").lock()).await;
    let mut cut_off = ok(rig.keep(settings.ttl(SHORT_TTL)).mutex("job").unwrap().enqueue()).await;
    let last = ok(rig.mutex("job").enqueue()).await;
    waits(&mut cut_off).await;
    proxy.swallow();
    ok(holder.release()).await;
    let last = ok(last).await;
    proxy.heal();
    tokio::select! {
        granted = &mut cut_off => panic!("{granted:?} beside {last:?}"),
        () = rig.queue_reaches("job", 2) => {}
    }
    waits(&mut cut_off).await;
    ok(last.release()).await;
    drop(ok(cut_off).await);
}

async fn a_lock_with_its_own_ttl_expires_alone(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    let long = ok(client.mutex("long").unwrap().lock()).await;
    let short = ok(client.mutex("short").unwrap().lock().ttl(SHORT_TTL)).await;
    let next = ok(rig.mutex("short").enqueue()).await;
    proxy.refuse();
    drop(succeed(&short, next).await);
    proxy.heal();
    ok(long.release()).await;
}
