//! No two holders have the same slot, and slots go to waiters in order.

use std::time::Duration;

use fairlock::ErrorKind::{Busy, Conflict, InvalidInput};
use fairlock::{Mode, Semaphore};
use futures_util::future::{join_all, try_join_all};

use super::rig::{Rig, Section, fails, ok, soon, waits};

cases! { everywhere:
    each_holder_has_its_own_slot,
    the_first_waiter_gets_whichever_slot_comes_free,
    two_holders_leaving_together_free_two_slots,
    a_waiter_that_leaves_hands_on_the_watch,
    simultaneous_tries_fill_every_slot,
    busy_slots_are_never_shared,
    other_modes_drain_the_slots,
    disagreeing_counts_fail_the_later_ticket,
    absurd_counts_are_refused,
}

/// `N` handles on a client each, and then `N` on one client, whose tickets know of each other.
fn layouts<const N: usize>(rig: &Rig, slots: u32) -> [[Semaphore; N]; 2] {
    let shared = rig.client();
    let apart = std::array::from_fn(|_| rig.client().semaphore("job", slots).unwrap());
    [apart, std::array::from_fn(|_| shared.semaphore("job", slots).unwrap())]
}

async fn each_holder_has_its_own_slot(rig: &Rig) {
    for [a, b, c, d] in layouts(rig, 3) {
        let holders = [ok(a.acquire()).await, ok(b.try_acquire()).await, ok(c.acquire()).await];
        assert_eq!(holders.each_ref().map(|guard| guard.slot()), [Some(0), Some(1), Some(2)]);
        let waiter = ok(d.acquire().enqueue()).await;
        let queue = ok(rig.observer().queue("job")).await;
        assert!(queue.iter().all(|ticket| ticket.mode() == Mode::Slots(3)));
        let shown = Vec::from_iter(queue.iter().map(|ticket| (ticket.is_holding(), ticket.slot())));
        assert_eq!(shown, [(true, Some(0)), (true, Some(1)), (true, Some(2)), (false, None)]);
        drop(waiter);
        fails(Busy, d.try_acquire()).await;
        drop(holders);
        rig.queue_reaches("job", 0).await;
    }
}

async fn the_first_waiter_gets_whichever_slot_comes_free(rig: &Rig) {
    for [a, b, c, d, e] in layouts(rig, 3) {
        let (oldest, middle, newest) = (ok(a.acquire()).await, ok(b.acquire()).await, ok(c.acquire()).await);
        let (first, mut second) = (ok(d.acquire().enqueue()).await, ok(e.acquire().enqueue()).await);
        waits(&mut second).await;
        ok(newest.release()).await;
        let first = ok(first).await;
        assert_eq!(first.slot(), Some(2));
        waits(&mut second).await;
        ok(middle.release()).await;
        assert_eq!(ok(second).await.slot(), Some(1));
        drop((oldest, first));
        rig.queue_reaches("job", 0).await;
    }
}

async fn two_holders_leaving_together_free_two_slots(rig: &Rig) {
    for [a, b, c, d] in layouts(rig, 2) {
        let mut holders = (ok(a.acquire()).await, ok(b.acquire()).await);
        for _ in 0..5 {
            let next = (ok(c.acquire().enqueue()).await, ok(d.acquire().enqueue()).await);
            tokio::join!(ok(holders.0.release()), ok(holders.1.release()));
            holders = tokio::join!(ok(next.0), ok(next.1));
            assert!(matches!((holders.0.slot(), holders.1.slot()), (Some(0), Some(1)) | (Some(1), Some(0))));
        }
    }
}

async fn a_waiter_that_leaves_hands_on_the_watch(rig: &Rig) {
    for [a, b, c, d] in layouts(rig, 2) {
        let (oldest, newest) = (ok(a.acquire()).await, ok(b.acquire()).await);
        let (leaver, mut last) = (ok(c.acquire().enqueue()).await, ok(d.acquire().enqueue()).await);
        waits(&mut last).await;
        drop(leaver);
        waits(&mut last).await;
        let slot = oldest.slot();
        ok(oldest.release()).await;
        let last = ok(last).await;
        assert_eq!(last.slot(), slot);
        tokio::join!(ok(last.release()), ok(newest.release()));
    }
}

async fn simultaneous_tries_fill_every_slot(rig: &Rig) {
    for handles in layouts::<6>(rig, 4) {
        let tries = soon(join_all(handles.iter().map(|slots| slots.try_acquire().into_future()))).await;
        let mut taken = Vec::from_iter(tries.iter().flatten().filter_map(|guard| guard.slot()));
        taken.sort_unstable();
        assert_eq!(taken, [0, 1, 2, 3], "{tries:?}");
        drop(tries);
        rig.queue_reaches("job", 0).await;
    }
}

async fn busy_slots_are_never_shared(rig: &Rig) {
    let sections: [Section; 3] = Default::default();
    let tasks = layouts::<5>(rig, 3).into_iter().flatten().map(|slots| {
        let sections = sections.clone();
        tokio::spawn(async move {
            for _ in 0..10 {
                let guard = ok(slots.acquire()).await;
                for _ in 0..fastrand::u8(1..8) {
                    sections[guard.slot().unwrap() as usize].visit().await;
                }
            }
        })
    });
    try_join_all(tasks).await.unwrap();
}

async fn other_modes_drain_the_slots(rig: &Rig) {
    let (slots, other) = (rig.client().semaphore("job", 3).unwrap(), rig.client().rwlock("job").unwrap());
    for request in [other.write(), other.read()] {
        let (older, newer) = (ok(slots.acquire()).await, ok(slots.acquire()).await);
        let mut drain = ok(request.enqueue()).await;
        let mut late = ok(slots.acquire().enqueue()).await;
        ok(newer.release()).await;
        tokio::join!(waits(&mut drain), waits(&mut late));
        ok(older.release()).await;
        let drain = ok(drain).await;
        waits(&mut late).await;
        ok(drain.release()).await;
        assert_eq!(ok(late).await.slot(), Some(0));
    }
}

async fn disagreeing_counts_fail_the_later_ticket(rig: &Rig) {
    let client = rig.client();
    let holder = ok(client.semaphore("job", 2).unwrap().acquire()).await;
    for (client, count) in [(&client, 3), (&rig.client(), 1)] {
        let request = client.semaphore("job", count).unwrap().acquire().timeout(Duration::from_secs(30));
        let error = fails(Conflict, request).await.to_string();
        assert!(error.contains("2 slots") && error.contains(&format!("not {count}")), "{error}");
    }
    let second = ok(rig.client().semaphore("job", 2).unwrap().acquire()).await;
    assert_eq!(second.slot(), Some(1));
    tokio::join!(ok(holder.release()), ok(second.release()));
    drop(ok(client.semaphore("job", 5).unwrap().acquire()).await);
}

async fn absurd_counts_are_refused(rig: &Rig) {
    let client = rig.client();
    for count in [0, 4097, u32::MAX] {
        let error = client.semaphore("job", count).unwrap_err();
        assert!(error.kind() == InvalidInput && error.to_string().contains("1 to 4096"), "{error:?}");
    }
    let widest = client.semaphore("job", 4096).unwrap();
    let holders = (ok(widest.acquire()).await, ok(widest.acquire()).await);
    assert_eq!((holders.0.slot(), holders.1.slot()), (Some(0), Some(1)));
}
