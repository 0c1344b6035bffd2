//! No two holders have the same member, and members go in order to those who could use them.

use std::collections::HashMap;

use fairlock::ErrorKind::{Busy, Conflict, InvalidInput};
use fairlock::{Acquire, Client, Mode};
use futures_util::future::join_all;

use super::rig::{Rig, Section, fails, ok, soon, waits};

cases! { everywhere:
    pools_and_slots_draw_from_the_same_members,
    a_big_request_is_not_starved,
    other_members_are_not_held_up,
    a_long_queue_is_served_in_order,
    busy_members_are_never_shared,
    a_quarter_of_the_largest_pool_is_taken_at_once,
    a_mutex_drains_a_pool,
    bad_lists_are_refused,
}

cases! { on_services: an_overwritten_claim_blocks_until_its_ticket_leaves }

fn take(client: &Client, count: u32, list: &str) -> Acquire {
    client.pool("job", list.split(',')).unwrap().acquire_many(count)
}

async fn pools_and_slots_draw_from_the_same_members(rig: &Rig) {
    let slots = rig.client().semaphore("job", 4).unwrap();
    let pair = ok(take(&rig.client(), 2, "3,1,0")).await;
    let (one, other) = (ok(slots.acquire()).await, ok(take(&rig.client(), 1, "0,1,2,02")).await);
    assert_eq!([&pair, &one, &other].map(|guard| guard.members().join(",")), ["3,1", "0", "2"]);
    assert_eq!((pair.slot(), one.slot()), (None, Some(0)));
    fails(Busy, slots.try_acquire()).await;
    fails(Conflict, rig.client().semaphore("job", 5).unwrap().acquire_many(2)).await;

    let waiter = ok(slots.acquire_many(2).enqueue()).await;
    let queue = ok(rig.observer().queue("job")).await;
    assert_eq!((queue[0].mode(), queue[0].members()), (Mode::Pool, pair.members()));
    assert_eq!((queue[3].is_holding(), queue[3].takes()), (false, Some((2, 4))));
    ok(pair.release()).await;
    let two = ok(waiter).await;
    assert_eq!((two.members().join(","), two.slot()), ("1,3".into(), Some(1)));
}

async fn a_big_request_is_not_starved(rig: &Rig) {
    let shared = rig.client();
    for [a, b, c] in [[(); 3].map(|()| rig.client()), [(); 3].map(|()| shared.clone())] {
        let first = ok(take(&a, 1, "a,b,c")).await;
        let mut big = ok(take(&b, 3, "a,b,c").enqueue()).await;
        let mut small = ok(take(&c, 1, "c").enqueue()).await;
        waits(async { tokio::join!(&mut big, &mut small) }).await;
        fails(Busy, a.pool("job", ["b"]).unwrap().try_acquire()).await;
        drop(first);
        let big = ok(big).await;
        waits(&mut small).await;
        drop(big);
        assert_eq!(ok(small).await.members(), ["c"]);
        rig.queue_reaches("job", 0).await;
    }
}

async fn other_members_are_not_held_up(rig: &Rig) {
    let client = rig.client();
    let _holder = ok(take(&client, 1, "a")).await;
    let _waiter = ok(take(&client, 1, "a").enqueue()).await;
    let _beside =
        (ok(take(&client, 1, "b")).await, ok(rig.client().pool("job", ["c"]).unwrap().try_acquire()).await);
    let queue = ok(rig.observer().queue("job")).await;
    assert!(queue.iter().map(|ticket| ticket.is_holding()).eq([true, false, true, true]));
}

/// Long enough that a newcomer reads only the tickets just ahead of it, unless those are for other members.
async fn a_long_queue_is_served_in_order(rig: &Rig) {
    let (clients, mut waiters) = ([rig.client(), rig.client()], Vec::new());
    let holders = ok(take(&clients[0], 2, "a,b")).await;
    for (n, member) in "abbbbbbbbbbbbbbbbbbbbaba".chars().enumerate() {
        waiters.push((member, ok(take(&clients[n % 2], 1, &member.to_string()).enqueue()).await));
    }
    drop(holders);
    let served = &std::sync::Mutex::new(Vec::new());
    let turns = waiters.into_iter().enumerate().map(|(n, (member, waiter))| async move {
        let _guard = ok(waiter).await;
        served.lock().unwrap().push((member, n));
    });
    join_all(turns).await;
    let mut served = served.lock().unwrap().clone();
    served.sort_by_key(|(member, _)| *member);
    assert!(served.is_sorted(), "{served:?}");
}

async fn busy_members_are_never_shared(rig: &Rig) {
    let sections = &HashMap::from(["0", "1", "2", "3", "x"].map(|member| (member, Section::default())));
    let lists = [(2, "0,1,2"), (1, "3,0"), (3, "3,2,1,x"), (1, "x"), (1, ""), (2, "")];
    let workers = lists.map(|(count, list)| async move {
        let client = rig.client();
        for _ in 0..10 {
            let slots = client.semaphore("job", 4).unwrap().acquire_many(count);
            let guard = ok(if list.is_empty() { slots } else { take(&client, count, list) }).await;
            assert_eq!(guard.members().len(), count as usize);
            join_all(guard.members().iter().map(|member| sections[member.as_str()].visit())).await;
        }
    });
    soon(join_all(workers)).await;
}

async fn a_quarter_of_the_largest_pool_is_taken_at_once(rig: &Rig) {
    let names = Vec::from_iter((0..4096).map(|n| format!("gpu{n:04}")));
    let (pool, mut held) = (rig.client().pool("job", &names).unwrap(), Vec::new());
    for quarter in names.chunks(1024) {
        held.push(ok(pool.acquire_many(1024)).await);
        assert_eq!(held.last().unwrap().members(), quarter);
    }
    assert_eq!(rig.ids("job").await.len(), 4);
    fails(Busy, pool.try_acquire()).await;
}

async fn a_mutex_drains_a_pool(rig: &Rig) {
    let holder = ok(take(&rig.client(), 1, "a")).await;
    let mut mutex = ok(rig.mutex("job").enqueue()).await;
    let mut late = ok(take(&rig.client(), 1, "b").enqueue()).await;
    waits(async { tokio::join!(&mut mutex, &mut late) }).await;
    drop(holder);
    let mutex = ok(mutex).await;
    waits(&mut late).await;
    drop(mutex);
    drop(ok(late).await);
}

async fn bad_lists_are_refused(rig: &Rig) {
    let (client, long) = (rig.client(), "x".repeat(40_000));
    for list in [&[][..], &["a", "a"], &["a", ""], &["a b"], &["a,b"], &["é"], &[&long]] {
        assert_eq!(client.pool("job", list).unwrap_err().kind(), InvalidInput);
    }
    assert_eq!(client.pool("job", (0..4097).map(|n| n.to_string())).unwrap_err().kind(), InvalidInput);
    for request in
        [take(&client, 0, "a"), take(&client, 2, "a"), client.semaphore("job", 2).unwrap().acquire_many(3)]
    {
        fails(InvalidInput, request).await;
    }
}

async fn an_overwritten_claim_blocks_until_its_ticket_leaves(rig: &Rig) {
    let holder = ok(take(&rig.client(), 1, "a,b")).await;
    rig.overwrite_ticket("job", 0, "junk").await;
    let mut waiter = ok(take(&rig.client(), 1, "a,b").enqueue()).await;
    waits(&mut waiter).await;
    drop(holder);
    assert_eq!(ok(waiter).await.members(), ["a"]);
}
