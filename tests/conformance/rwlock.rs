//! Readers enter together, and in their turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fairlock::ErrorKind::Busy;
use fairlock::RwLock;
use futures_util::future::try_join_all;

use super::rig::{Rig, eventually, fails, ok, waits};

cases! { everywhere:
    readers_share_and_writers_do_not,
    runs_of_readers_and_writers_go_in_order,
    readers_enter_when_the_writer_ahead_gives_up,
    a_writer_waits_for_every_reader,
    a_stream_of_readers_never_passes_a_writer,
}

/// `N` handles on a client each, and then `N` on one client, whose tickets know of each other.
fn layouts<const N: usize>(rig: &Rig) -> [[RwLock; N]; 2] {
    let shared = rig.client();
    let apart = std::array::from_fn(|_| rig.client().rwlock("job").unwrap());
    [apart, std::array::from_fn(|_| shared.rwlock("job").unwrap())]
}

async fn readers_share_and_writers_do_not(rig: &Rig) {
    for [a, b, c] in layouts(rig) {
        let readers = [ok(a.read()).await, ok(b.try_read()).await];
        assert!(ok(rig.observer().queue("job")).await.iter().all(|ticket| ticket.is_holding()));
        fails(Busy, c.try_write()).await;
        let last_fence = readers[1].fence();
        drop(readers);
        let writer = ok(c.write()).await;
        assert!(writer.fence() > last_fence);
        fails(Busy, a.try_read()).await;
        fails(Busy, b.try_write()).await;
        ok(writer.release()).await;
        rig.queue_reaches("job", 0).await;
    }
}

async fn runs_of_readers_and_writers_go_in_order(rig: &Rig) {
    for [a, b, c, d, e] in layouts(rig) {
        let writer = ok(a.write()).await;
        let (mut first, second) = (ok(b.read().enqueue()).await, ok(c.read().enqueue()).await);
        let mut next_writer = ok(d.write().enqueue()).await;
        let mut late = ok(e.read().enqueue()).await;
        waits(&mut first).await;
        ok(writer.release()).await;
        let readers = (ok(second).await, ok(first).await);
        tokio::join!(waits(&mut next_writer), waits(&mut late));
        fails(Busy, a.try_read()).await;
        drop(readers);
        let next_writer = ok(next_writer).await;
        waits(&mut late).await;
        ok(next_writer.release()).await;
        ok(ok(late).await.release()).await;
    }
}

async fn readers_enter_when_the_writer_ahead_gives_up(rig: &Rig) {
    for [a, b, c, d] in layouts(rig) {
        let reader = ok(a.read()).await;
        let writer = ok(b.write().enqueue()).await;
        let (mut first, second) = (ok(c.read().enqueue()).await, ok(d.read().enqueue()).await);
        waits(&mut first).await;
        drop(writer);
        drop((ok(first).await, ok(second).await));
        ok(reader.release()).await;
    }
}

async fn a_writer_waits_for_every_reader(rig: &Rig) {
    for [a, b, c] in layouts(rig) {
        for first_to_leave in [1, 0] {
            let mut readers = vec![ok(a.read()).await, ok(b.read()).await];
            let mut writer = ok(c.write().enqueue()).await;
            waits(&mut writer).await;
            ok(readers.remove(first_to_leave).release()).await;
            waits(&mut writer).await;
            drop(readers);
            ok(ok(writer).await.release()).await;
        }
    }
}

async fn a_stream_of_readers_never_passes_a_writer(rig: &Rig) {
    // A guard's fence gives its place in the order of arrival.
    let (latest_read, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let readers = layouts::<3>(rig).into_iter().flatten().map(|lock| {
        let (latest_read, stop) = (latest_read.clone(), stop.clone());
        tokio::spawn(async move {
            while !stop.load(SeqCst) {
                let guard = ok(lock.read()).await;
                latest_read.fetch_max(guard.fence(), SeqCst);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
    });
    let readers: Vec<_> = readers.collect();
    let (lock, mut last_write) = (rig.client().rwlock("job").unwrap(), 0);
    for _ in 0..10 {
        eventually("readers to flow", async || latest_read.load(SeqCst) > last_write).await;
        let writer = ok(lock.write()).await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        last_write = writer.fence();
        assert!(latest_read.load(SeqCst) < last_write);
    }
    stop.store(true, SeqCst);
    try_join_all(readers).await.unwrap();
}
