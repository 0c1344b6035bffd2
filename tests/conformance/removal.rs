//! Tickets that are revoked, deleted or overwritten by someone other than their owner.

use fairlock::ErrorKind::{Busy, Lost, Revoked};

use super::rig::{Rig, fails, ok, pause, soon, waits};

cases! { everywhere:
    a_revoked_holder_is_asked_and_keeps_the_lock,
    a_revoked_waiter_leaves_and_lets_nobody_past,
    revoking_reaches_every_holder_and_no_waiter,
    revoking_nobody_does_nothing,
    a_holder_removed_by_force_is_told,
    a_deleted_holder_is_told_and_its_release_harms_nobody,
    a_deleted_holders_release_lets_nobody_past_its_successor,
    a_deleted_waiter_never_runs,
    a_deleted_ticket_at_the_front_cannot_be_claimed,
}

cases! { on_services:
    writing_to_a_waiter_that_then_leaves_lets_nobody_past,
    writing_to_a_holder_neither_ends_nor_passes_its_hold,
    an_unreadable_claim_blocks_new_claims_until_it_leaves,
}

async fn a_revoked_holder_is_asked_and_keeps_the_lock(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock().label("v42")).await;
    let mut next = ok(rig.mutex("job").enqueue()).await;
    assert!(!holder.is_revoked());
    for _ in 0..2 {
        let asked = ok(rig.observer().revoke("job", None)).await;
        assert_eq!(Vec::from_iter(asked.iter().map(|ticket| ticket.id())), [holder.id()]);
        soon(holder.revoked()).await;
    }
    waits(&mut next).await;
    assert!(holder.is_revoked() && !holder.is_lost());
    let shown = ok(rig.observer().queue("job")).await.remove(0);
    assert_eq!((shown.is_revoked(), shown.fence(), shown.label()), (true, Some(holder.fence()), Some("v42")));
    ok(holder.release()).await;
    assert!(!ok(next).await.is_revoked());
}

async fn a_revoked_waiter_leaves_and_lets_nobody_past(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock()).await;
    let revoked = ok(rig.mutex("job").enqueue()).await;
    let mut last = ok(rig.mutex("job").enqueue()).await;
    assert_eq!(ok(rig.observer().revoke("job", Some(&revoked.id()))).await.len(), 1);
    // It leaves whether or not its owner is looking.
    rig.queue_reaches("job", 2).await;
    fails(Revoked, revoked).await;
    waits(&mut last).await;
    assert!(!holder.is_revoked());
    ok(holder.release()).await;
    drop(ok(last).await);
}

async fn revoking_reaches_every_holder_and_no_waiter(rig: &Rig) {
    let slots = rig.client().semaphore("job", 2).unwrap();
    let holders = [ok(slots.acquire()).await, ok(slots.acquire()).await];
    let mut waiter = ok(slots.acquire().enqueue()).await;
    assert_eq!(ok(rig.observer().revoke("job", None)).await.len(), 2);
    soon(holders[0].revoked()).await;
    soon(holders[1].revoked()).await;
    waits(&mut waiter).await;
    let [first, _second] = holders;
    ok(first.release()).await;
    let guard = ok(waiter).await;
    assert_eq!((guard.slot(), guard.is_revoked()), (Some(0), false));
}

async fn revoking_nobody_does_nothing(rig: &Rig) {
    let operator = rig.observer();
    let holder = ok(rig.mutex("job").lock()).await;
    let climbing = format!("../job/{}", holder.id());
    for (name, id) in [("unused", None), ("job", Some("")), ("job", Some("none")), ("a", Some(&*climbing))] {
        assert_eq!(ok(operator.revoke(name, id)).await, []);
        assert_eq!(ok(operator.force_revoke(name, id)).await, []);
    }
    waits(holder.revoked()).await;
    ok(holder.release()).await;
}

async fn a_holder_removed_by_force_is_told(rig: &Rig) {
    let client = rig.client();
    let mutex = client.mutex("job").unwrap();
    for (operator, successor) in [(&client, &mutex), (rig.observer(), &rig.mutex("job"))] {
        let holder = ok(mutex.lock()).await;
        let next = ok(successor.enqueue()).await;
        // Being asked first must not use up the holder's attention.
        ok(operator.revoke("job", None)).await;
        soon(holder.revoked()).await;
        assert_eq!(ok(operator.force_revoke("job", None)).await.len(), 1);
        assert!(!ok(operator.is_current("job", holder.fence())).await);
        assert_eq!(soon(holder.lost()).await.kind(), Lost);
        let next = ok(next).await;
        assert!(next.fence() > holder.fence());
        fails(Lost, holder.release()).await;
        ok(next.release()).await;
    }
}

async fn a_deleted_holder_is_told_and_its_release_harms_nobody(rig: &Rig) {
    let mutex = rig.mutex("job");
    let old = ok(mutex.lock()).await;
    rig.delete_ticket("job", 0).await;
    assert!(soon(old.lost()).await.to_string().contains("removed"));
    // The next ticket may get the same number.
    rig.remove_empty_lock("job").await;
    let new = ok(mutex.lock()).await;
    assert!(new.fence() > old.fence());
    fails(Lost, old.release()).await;
    fails(Busy, rig.mutex("job").try_lock()).await;
    ok(new.release()).await;
}

async fn a_deleted_holders_release_lets_nobody_past_its_successor(rig: &Rig) {
    let (ours, theirs) = (rig.mutex("job"), rig.mutex("job"));
    let old = ok(ours.lock()).await;
    let second = ok(theirs.enqueue()).await;
    let mut third = ok(ours.enqueue()).await;
    rig.delete_ticket("job", 0).await;
    fails(Lost, old.release()).await;
    let second = ok(second).await;
    waits(&mut third).await;
    ok(second.release()).await;
    drop(ok(third).await);
}

async fn a_deleted_waiter_never_runs(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job"), rig.mutex("job")];
    for [holder, deleted, last] in [[0, 1, 2], [0, 1, 1], [0, 1, 0]] {
        let holder = ok(mutexes[holder].lock()).await;
        let deleted = ok(mutexes[deleted].enqueue()).await;
        let last = ok(mutexes[last].enqueue()).await;
        rig.delete_ticket("job", 1).await;
        ok(holder.release()).await;
        let (_, last) = tokio::join!(fails(Revoked, deleted), ok(last));
        ok(last.release()).await;
    }
}

async fn a_deleted_ticket_at_the_front_cannot_be_claimed(rig: &Rig) {
    let unclaimed = ok(rig.mutex("job").enqueue()).await;
    let next = ok(rig.mutex("job").enqueue()).await;
    rig.delete_ticket("job", 0).await;
    let _next = ok(next).await;
    crate::conformance::rig::eventually("the owner to hear", async || unclaimed.position().await.is_err())
        .await;
    fails(Revoked, unclaimed).await;
}

async fn writing_to_a_waiter_that_then_leaves_lets_nobody_past(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job"), rig.mutex("job")];
    for data in ["scribble", "", "__REVOKE__"] {
        let holder = ok(mutexes[0].lock()).await;
        let written = ok(mutexes[1].enqueue()).await;
        let mut last = ok(mutexes[2].enqueue()).await;
        waits(&mut last).await;
        rig.overwrite_ticket("job", 1, data).await;
        waits(&mut last).await;
        drop(written);
        rig.queue_reaches("job", 2).await;
        waits(&mut last).await;
        ok(holder.release()).await;
        ok(ok(last).await.release()).await;
    }
}

async fn writing_to_a_holder_neither_ends_nor_passes_its_hold(rig: &Rig) {
    let holder = ok(rig.mutex("job").lock()).await;
    let mut next = ok(rig.mutex("job").enqueue()).await;
    for data in ["scribble", r#"{"fairlock":99,"mode":"shared","pid":-1}"#, "__REVOKE__"] {
        assert!(!holder.is_revoked());
        rig.overwrite_ticket("job", 0, data).await;
        waits(&mut next).await;
        assert_eq!(ok(rig.observer().queue("job")).await[0].fence(), Some(holder.fence()));
    }
    soon(holder.revoked()).await;
    ok(holder.release()).await;
    ok(ok(next).await.release()).await;
}

async fn an_unreadable_claim_blocks_new_claims_until_it_leaves(rig: &Rig) {
    let slots = || rig.client().semaphore("job", 2).unwrap();
    let holder = ok(slots().acquire()).await;
    rig.overwrite_ticket("job", 0, "scribble").await;
    pause().await;
    let mut next = ok(slots().acquire().enqueue()).await;
    waits(&mut next).await;
    ok(holder.release()).await;
    assert_eq!(ok(next).await.slot(), Some(0));
}
