//! Several locks are taken without deadlock, and all or none are kept.

use std::time::Duration;

use fairlock::ErrorKind::{Busy, InvalidInput, Lost, Revoked};
use futures_util::future::try_join_all;

use super::rig::{Rig, SHORT_TTL, Section, answered, eventually, fails, ok, soon, waits};

cases! { everywhere:
    every_named_lock_is_held,
    opposite_orders_do_not_deadlock,
    nothing_is_kept_after_a_failure,
    duplicates_and_empty_lists_are_refused,
    losing_one_lock_is_losing_the_set,
    a_lock_taken_away_while_waiting_for_the_next_ends_the_request,
    also_keeps_the_mode_of_the_first_lock,
}

cases! { on_services: a_lock_that_expires_while_waiting_for_the_next_is_taken_again }

async fn every_named_lock_is_held(rig: &Rig) {
    let guards = ok(rig.client().lock_all(["c", "/a", "b/"]).label("set")).await;
    assert_eq!(Vec::from_iter(guards.iter().map(|guard| guard.name())), ["a", "b", "c"]);
    assert!(guards.get("d").is_none());
    for name in ["a/", "b", "/c"] {
        let shown = ok(rig.observer().queue(name)).await.remove(0);
        assert_eq!((shown.fence(), shown.label()), (Some(guards.get(name).unwrap().fence()), Some("set")));
    }
    ok(guards.release()).await;
    assert_eq!(ok(rig.observer().names()).await, [""; 0]);
}

async fn opposite_orders_do_not_deadlock(rig: &Rig) {
    let section = Section::default();
    let tasks = [["a", "b"], ["b", "a"], ["b", "c"], ["c", "b"], ["c", "a"], ["a", "c"]].map(|names| {
        let (client, section) = (rig.client(), section.clone());
        tokio::spawn(async move {
            for _ in 0..5 {
                // Any two of the pairs have a lock in common.
                let _guards = ok(client.lock_all(names)).await;
                section.visit().await;
            }
        })
    });
    try_join_all(tasks).await.unwrap();
}

async fn nothing_is_kept_after_a_failure(rig: &Rig) {
    let client = rig.client();
    let holder = ok(rig.mutex("b").lock()).await;
    let names = ["a", "b", "c"];
    let only_the_holder_is_left = async || {
        eventually("only the holder", async || ok(client.names()).await == ["b"]).await;
        rig.queue_reaches("b", 1).await;
    };
    fails(Busy, client.try_lock_all(names)).await;
    only_the_holder_is_left().await;
    fails(Busy, answered(|| client.lock_all(names).timeout(Duration::from_secs(1)))).await;
    only_the_holder_is_left().await;
    ok(holder.release()).await;
    drop(ok(client.try_lock_all(names)).await);
}

async fn duplicates_and_empty_lists_are_refused(rig: &Rig) {
    let client = rig.client();
    assert!(fails(InvalidInput, client.lock_all(["a", "b", "/a/"])).await.to_string().contains("twice"));
    fails(InvalidInput, client.mutex("a").unwrap().lock().also(["a"])).await;
    fails(InvalidInput, client.lock_all([""; 0])).await;
}

async fn losing_one_lock_is_losing_the_set(rig: &Rig) {
    let guards = ok(rig.client().lock_all(["a", "b"])).await;
    assert!(!guards.is_lost() && !guards.is_revoked());
    ok(rig.observer().revoke("a", None)).await;
    soon(guards.revoked()).await;
    rig.delete_ticket("b", 0).await;
    assert_eq!(soon(guards.lost()).await.kind(), Lost);
    assert!(guards.is_lost() && guards.is_revoked() && !guards.get("a").unwrap().is_lost());
    fails(Lost, guards.release()).await;
}

async fn a_lock_taken_away_while_waiting_for_the_next_ends_the_request(rig: &Rig) {
    let _holder = ok(rig.mutex("b").lock()).await;
    for by_force in [false, true] {
        let request = tokio::spawn(fails(Revoked, rig.client().lock_all(["a", "b"])));
        rig.queue_reaches("b", 2).await;
        if by_force {
            rig.delete_ticket("a", 0).await;
        } else {
            ok(rig.observer().revoke("a", None)).await;
        }
        request.await.unwrap();
        rig.queue_reaches("a", 0).await;
        rig.queue_reaches("b", 1).await;
    }
}

async fn a_lock_that_expires_while_waiting_for_the_next_is_taken_again(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let holder = ok(rig.mutex("b").lock()).await;
    let mut request = tokio::spawn(ok(rig.keep(settings.ttl(SHORT_TTL)).lock_all(["a", "b"])));
    rig.queue_reaches("b", 2).await;
    proxy.refuse();
    let thief = ok(rig.mutex("a").lock()).await;
    ok(holder.release()).await;
    proxy.heal();
    rig.queue_reaches("a", 2).await;
    waits(&mut request).await;
    ok(thief.release()).await;
    ok(request.await.unwrap().release()).await;
}

async fn also_keeps_the_mode_of_the_first_lock(rig: &Rig) {
    let slots = rig.client().semaphore("gpus", 2).unwrap();
    let first = ok(slots.acquire().also(["a"])).await;
    let second = ok(slots.acquire().also(["z"])).await;
    assert_eq!((first.get("gpus").unwrap().slot(), second.get("gpus").unwrap().slot()), (Some(0), Some(1)));
    fails(Busy, rig.client().rwlock("z").unwrap().try_read()).await;
}
