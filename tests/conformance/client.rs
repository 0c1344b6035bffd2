//! A client's life, and what it makes of bad settings.

use std::time::Duration;

use fairlock::ErrorKind::{Closed, InvalidInput, Lost};
use fairlock::{Client, Election, Error, Guard, Guards, Mutex, ReentrantMutex, RwLock, Semaphore, Ticket};

use super::rig::{Rig, builder, fails, ok, soon, waits};

cases! { everywhere:
    closing_gives_up_every_ticket,
    closing_a_waiters_client_lets_nobody_past_the_holder,
    a_guard_outlives_the_handles_that_made_it,
    the_resolved_address_names_the_same_locks,
    bad_options_are_refused_before_any_ticket_is_made,
}

#[test]
fn handles_can_be_shared_between_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn cloned<T: Clone + Send + Sync + 'static>() {}
    cloned::<(Client, Mutex, RwLock, Semaphore, Election, Error)>();
    shared::<(ReentrantMutex, Guard, Guards, Ticket)>();
}

async fn closing_gives_up_every_ticket(rig: &Rig) {
    let client = rig.client();
    let mutex = client.mutex("job").unwrap();
    let guard = ok(mutex.lock()).await;
    let other_lease = ok(client.mutex("other").unwrap().lock().ttl(Duration::from_secs(200))).await;
    let own_waiter = ok(mutex.enqueue()).await;
    let next = ok(rig.mutex("job").enqueue()).await;

    let successor = async {
        let next = ok(next).await;
        assert!(guard.is_lost());
        next
    };
    let clone = client.clone();
    let (next, ()) = tokio::join!(successor, ok(clone.close()));
    assert_eq!(rig.ids("job").await, [next.id()]);
    assert_eq!(ok(rig.observer().names()).await, ["job"]);
    assert_eq!(soon(other_lease.lost()).await.kind(), Lost);
    fails(Closed, own_waiter).await;
    fails(Closed, mutex.lock()).await;
    fails(Closed, client.queue("job")).await;
    fails(Lost, guard.release()).await;
    ok(client.close()).await;
    ok(next.release()).await;
}

async fn closing_a_waiters_client_lets_nobody_past_the_holder(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock()).await;
    let client = rig.client();
    let closed = ok(client.mutex("job").unwrap().enqueue()).await;
    let mut last = ok(rig.mutex("job").enqueue()).await;
    ok(client.close()).await;
    waits(&mut last).await;
    ok(holder.release()).await;
    let _last = ok(last).await;
    fails(Closed, closed).await;
}

async fn a_guard_outlives_the_handles_that_made_it(rig: &Rig) {
    let client = ok(builder(&rig.url()).connect()).await;
    let guard = ok(client.mutex("job").unwrap().lock()).await;
    drop(client);
    let mut next = ok(rig.mutex("job").enqueue()).await;
    waits(&mut next).await;
    assert!(!guard.is_lost());
    std::thread::spawn(move || drop(guard)).join().unwrap();
    drop(ok(next).await);
}

async fn the_resolved_address_names_the_same_locks(rig: &Rig) {
    let client = rig.client();
    let guard = ok(client.mutex("job").unwrap().lock()).await;
    let same = rig.keep(builder(client.address()));
    assert_eq!(same.address(), client.address());
    assert_eq!(ok(same.queue("job")).await[0].id(), guard.id());
    let other = rig.keep(builder(&format!("{}-other", rig.url())));
    assert_eq!(ok(other.names()).await, [""; 0]);
    ok(ok(other.mutex("job").unwrap().try_lock()).await.release()).await;
}

async fn bad_options_are_refused_before_any_ticket_is_made(rig: &Rig) {
    let mutex = rig.mutex("job");
    // With the lock held, an option that slipped through would wait.
    let holder = ok(mutex.lock()).await;
    for (request, reason) in [
        (mutex.lock().label("x".repeat(4097)), "4096"),
        (mutex.lock().ttl(Duration::ZERO), "TTL"),
        (mutex.lock().ttl(Duration::MAX), "TTL"),
        (mutex.lock().max_hold(Duration::ZERO), "max_hold"),
        (mutex.lock().claim_within(Duration::ZERO), "claim_within"),
    ] {
        let error = fails(InvalidInput, request).await;
        assert!(error.to_string().contains(reason), "{error}");
    }
    let url = rig.url();
    // On PostgreSQL there is always a user.
    let password = if rig.backend == crate::conformance::rig::Backend::Postgres { "" } else { "nobody's" };
    for settings in [
        builder(&url).ttl(Duration::ZERO),
        builder(&url).connect_timeout(Duration::ZERO),
        builder(&url).password(password),
        builder(""),
    ] {
        fails(InvalidInput, settings.connect()).await;
    }
    assert_eq!(rig.ids("job").await, [holder.id()]);
}
