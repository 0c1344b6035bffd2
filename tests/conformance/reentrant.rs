//! The owner of a reentrant lock is the handle, and nothing wider.

use fairlock::ErrorKind::{Busy, Lost};

use super::rig::{Rig, fails, ok, soon, waits};

cases! { everywhere:
    the_last_guard_releases,
    two_handles_of_one_client_exclude_each_other,
    a_waiting_handle_makes_one_ticket,
    re_entry_fails_once_the_hold_is_lost,
}

async fn the_last_guard_releases(rig: &Rig) {
    let owner = rig.client().reentrant_mutex("job").unwrap();
    let outer = ok(owner.lock()).await;
    let mut other = ok(rig.mutex("job").enqueue()).await;
    let (middle, inner) = (ok(owner.lock()).await, ok(owner.try_lock()).await);
    assert_eq!((inner.id(), inner.fence()), (outer.id(), outer.fence()));
    assert_eq!(rig.ids("job").await.len(), 2);
    ok(outer.release()).await;
    drop(inner);
    waits(&mut other).await;
    ok(middle.release()).await;
    let _other = ok(other).await;
    fails(Busy, owner.try_lock()).await;
}

async fn two_handles_of_one_client_exclude_each_other(rig: &Rig) {
    let client = rig.client();
    let [first, second] = [(); 2].map(|()| client.reentrant_mutex("job").unwrap());
    let guard = ok(first.lock()).await;
    fails(Busy, second.try_lock()).await;
    fails(Busy, client.mutex("job").unwrap().try_lock()).await;
    ok(guard.release()).await;
    drop(ok(second.lock()).await);
}

async fn a_waiting_handle_makes_one_ticket(rig: &Rig) {
    let owner = rig.client().reentrant_mutex("job").unwrap();
    let holder = ok(rig.mutex("job").lock()).await;
    let requests = [(); 3].map(|()| tokio::spawn(ok(owner.lock())));
    rig.queue_reaches("job", 2).await;
    fails(Busy, owner.try_lock()).await;
    ok(holder.release()).await;
    let guards = futures_util::future::try_join_all(requests).await.unwrap();
    let ids = rig.ids("job").await;
    assert!(guards.iter().all(|guard| ids == [guard.id()]), "{guards:?} in {ids:?}");
}

async fn re_entry_fails_once_the_hold_is_lost(rig: &Rig) {
    let owner = rig.client().reentrant_mutex("job").unwrap();
    let (outer, inner) = (ok(owner.lock()).await, ok(owner.lock()).await);
    let fence = outer.fence();
    rig.delete_ticket("job", 0).await;
    soon(inner.lost()).await;
    fails(Lost, owner.lock()).await;
    fails(Lost, inner.release()).await;
    fails(Lost, outer.release()).await;
    assert!(ok(owner.lock()).await.fence() > fence);
}
