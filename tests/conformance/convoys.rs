//! A ticket that cannot use its turn does not hold up those behind it.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use fairlock::ErrorKind::Busy;

use super::rig::{Rig, answered, fails, ok, pause, waits};

cases! { everywhere:
    an_unready_ticket_is_passed_and_served_later,
    a_ticket_that_is_never_ready_backs_off_and_times_out,
    a_check_that_hangs_is_bounded_by_the_timeout,
    an_unready_set_of_locks_is_given_back,
    an_unclaimed_ticket_goes_to_the_back,
    a_claimed_ticket_is_left_alone,
}

async fn an_unready_ticket_is_passed_and_served_later(rig: &Rig) {
    let (is_ready, checks) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
    let check = {
        let (is_ready, checks) = (is_ready.clone(), checks.clone());
        move || {
            checks.fetch_add(1, SeqCst);
            ready(is_ready.load(SeqCst))
        }
    };
    let holder = ok(rig.mutex("job").lock()).await;
    let mut unready = tokio::spawn(ok(ok(rig.mutex("job").lock().ready_when(check).enqueue()).await));
    let behind = ok(rig.mutex("job").enqueue()).await;
    pause().await;
    assert_eq!(checks.load(SeqCst), 0, "the check runs at the front");
    ok(holder.release()).await;
    let behind = ok(behind).await;
    is_ready.store(true, SeqCst);
    waits(&mut unready).await;
    let fence = behind.fence();
    ok(behind.release()).await;
    assert!(unready.await.unwrap().fence() > fence);
    assert_eq!(checks.load(SeqCst), 2);
}

async fn a_ticket_that_is_never_ready_backs_off_and_times_out(rig: &Rig) {
    let (mutex, checks) = (rig.mutex("job"), Arc::new(AtomicU32::new(0)));
    fails(Busy, mutex.try_lock().ready_when(|| ready(false))).await;
    let mut start = Instant::now();
    let request = || {
        start = Instant::now();
        let counted = checks.clone();
        counted.store(0, SeqCst);
        mutex.lock().timeout(Duration::from_secs(2)).ready_when(move || {
            counted.fetch_add(1, SeqCst);
            ready(false)
        })
    };
    fails(Busy, answered(request)).await;
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert!((1..=8).contains(&checks.load(SeqCst)), "{checks:?} checks");
}

async fn a_check_that_hangs_is_bounded_by_the_timeout(rig: &Rig) {
    let mutex = rig.mutex("job");
    drop(ok(mutex.lock()).await);
    fails(Busy, answered(|| mutex.lock().timeout(Duration::from_secs(1)).ready_when(pending))).await;
}

async fn an_unready_set_of_locks_is_given_back(rig: &Rig) {
    let (checked, mut checks) = tokio::sync::watch::channel(());
    let is_ready = Arc::new(AtomicBool::new(false));
    let answer = is_ready.clone();
    let request = tokio::spawn(ok(rig.client().lock_all(["a", "b"]).ready_when(move || {
        checked.send_replace(());
        ready(answer.load(SeqCst))
    })));
    checks.changed().await.unwrap();
    let other = ok(rig.client().lock_all(["a", "b"])).await;
    is_ready.store(true, SeqCst);
    ok(other.release()).await;
    ok(request.await.unwrap().release()).await;
}

async fn an_unclaimed_ticket_goes_to_the_back(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock()).await;
    let mut stalled = ok(rig.mutex("job").lock().claim_within(Duration::from_millis(200)).enqueue()).await;
    let (first_id, behind) = (stalled.id(), ok(rig.mutex("job").enqueue()).await);
    // The limit runs only from its turn.
    tokio::time::sleep(Duration::from_millis(400)).await;
    assert_eq!(rig.ids("job").await[1], first_id);
    ok(holder.release()).await;
    let behind = ok(behind).await;
    waits(&mut stalled).await;
    ok(behind.release()).await;
    assert_ne!(ok(stalled).await.id(), first_id);
}

async fn a_claimed_ticket_is_left_alone(rig: &Rig) {
    let limit = Duration::from_millis(200);
    let guard = ok(rig.mutex("job").lock().claim_within(limit)).await;
    let mut behind = ok(rig.mutex("job").enqueue()).await;
    tokio::time::sleep(limit * 2).await;
    waits(&mut behind).await;
    ok(guard.release()).await;
}
