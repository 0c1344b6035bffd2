//! Owners that are killed, stopped or forked.

use std::time::{Duration, Instant};

use fairlock::ErrorKind::{Busy, Unreachable};

use super::helper::Helper;
use super::site::{AREA, Site, assert_fails, find_lock, lock, lock_bytes, open, try_lock};
use crate::support::{LIMIT, eventually};

#[test]
fn a_killed_holder_is_passed() {
    let site = Site::new();
    let (mut holder, mut waiter) = (site.helper(), site.helper());
    let fence = holder.order("lock a");
    waiter.send("lock a");
    site.wait_for_queue("a", 2);
    holder.kill();
    assert!(waiter.success() > fence);
    waiter.kill();
    assert!(try_lock(&site.client(), "a").is_ok());
}

#[test]
fn a_killed_waiter_does_not_let_its_successor_past_the_holder() {
    let site = Site::new();
    let (holder, mut waiter) = (lock(&site.client(), "a"), site.helper());
    waiter.send("lock a");
    site.wait_for_queue("a", 2);
    let mut last = site.client().mutex("a").unwrap().enqueue().unwrap();
    waiter.kill();
    assert_eq!(last.position().unwrap(), 1);
    assert!(last.wait_for(Duration::from_millis(300)).unwrap().is_none());
    holder.release().unwrap();
    assert!(last.wait_for(LIMIT).unwrap().is_some());
}

#[test]
fn the_slot_of_a_killed_holder_goes_to_the_first_waiter() {
    let site = Site::new();
    let (mut first, mut second) = (site.helper(), site.helper());
    first.order("slot gpus");
    second.order("slot gpus");
    let mut waiter = site.client().semaphore("gpus", 2).unwrap().acquire().enqueue().unwrap();
    second.kill();
    assert_eq!(waiter.wait_for(LIMIT).unwrap().unwrap().slot(), Some(1));
}

#[test]
fn a_stopped_holder_keeps_the_lock_until_it_is_evicted() {
    let site = Site::new();
    let (mut holder, client) = (site.helper(), site.client());
    let fence = holder.order("lock a");
    holder.stop();
    let request = client.mutex("a").unwrap().lock().ttl(Duration::from_millis(100));
    assert_fails(request.timeout(Duration::from_millis(600)).wait(), Busy, "timed out");
    client.force_revoke("a", None).unwrap();
    let guard = try_lock(&client, "a").unwrap();
    holder.resume();
    holder.fails("lost", "Lost", "removed");
    holder.fails("release", "Lost", "removed");
    assert!(guard.fence() > fence && client.is_current("a", guard.fence()).unwrap());
}

/// A helper that queues behind the holder of `a`, stopped at a moment when it holds the latch.
fn stopped_in_the_middle(site: &Site) -> Helper {
    let (mut helper, file) = (site.helper(), open(&site.queue_file()));
    helper.send("nag a");
    let start = Instant::now();
    loop {
        helper.stop();
        if let Some((_, pid)) = find_lock(&file, 0) {
            assert_eq!(pid, i64::from(helper.pid()));
            return helper;
        }
        helper.resume();
        assert!(start.elapsed() < LIMIT, "the helper was never caught with the latch");
        std::thread::sleep(Duration::from_micros(fastrand::u64(..500)));
    }
}

#[test]
fn a_process_stopped_while_taking_a_ticket_stalls_only_arrivals_at_its_name() {
    let site = Site::new();
    let client = site.client();
    let holder = lock(&client, "a");
    let mut waiter = site.client().mutex("a").unwrap().enqueue().unwrap();
    let mut stopped = stopped_in_the_middle(&site);

    let late = client.mutex("a").unwrap().lock().timeout(Duration::from_millis(200)).wait();
    assert_fails(late, Unreachable, &format!("process {} has stopped", stopped.pid()));
    lock(&client, "b").release().unwrap();
    assert!(client.queue("a").unwrap().len() >= 2);
    holder.release().unwrap();
    waiter.wait_for(LIMIT).unwrap().unwrap().release().unwrap();

    stopped.kill();
    lock(&client, "a").release().unwrap();
    eventually("the request that timed out to leave", || client.queue("a").unwrap().is_empty());
}

#[test]
fn closing_does_not_wait_for_a_stopped_process() {
    let site = Site::new();
    let _holder = lock(&site.client(), "a");
    let (_stopped, client) = (stopped_in_the_middle(&site), site.client());
    assert!(client.mutex("a").unwrap().lock().timeout(Duration::from_millis(1)).wait().is_err());
    client.close().unwrap();
}

#[test]
fn a_process_stopped_while_raising_the_counter_stalls_nobody() {
    let site = Site::new();
    let client = site.client();
    let counter = open(&site.store().join("counter"));
    lock_bytes(&counter, libc::F_WRLCK, 0, 1);
    let fences = [(); 3].map(|()| {
        let guard = lock(&client, "a");
        let fence = guard.fence();
        guard.release().map(|()| fence).unwrap()
    });
    assert!(fences.is_sorted_by(|a, b| a < b));
    client.close().unwrap();
    assert!(site.queue_file().exists(), "the last number must be kept somewhere");
    drop(counter);
    site.wait_until_tidy();
}

#[test]
fn a_forked_child_neither_releases_the_lock_nor_keeps_it() {
    let site = Site::new();
    let (mut parent, client) = (site.helper(), site.client());
    parent.order("lock a");
    parent.order("lock b");
    parent.order("fork");
    assert_fails(try_lock(&client, "b"), Busy, "busy");
    parent.order("release");
    assert!(try_lock(&client, "b").is_ok());

    let mut waiter = client.mutex("a").unwrap().enqueue().unwrap();
    assert_eq!(waiter.position().unwrap(), 1);
    parent.kill();
    assert!(waiter.wait_for(LIMIT).unwrap().is_some());
}

#[test]
fn a_ticket_stands_while_its_lock_is_held_though_its_bell_has_gone() {
    let site = Site::new();
    let (mut holder, mut waiter) = (site.helper(), site.helper());
    holder.order("lock a");
    // As when a descriptor has been passed to a process that outlives the holder.
    let queue = open(&site.queue_file());
    lock_bytes(&queue, libc::F_RDLCK, AREA + find_lock(&queue, 1).unwrap().0, 1);
    waiter.send("lock a");
    eventually("the waiter to watch the holder", || find_lock(&queue, 3).is_some());
    holder.kill();
    let client = site.client();
    assert_fails(
        client.mutex("a").unwrap().lock().timeout(Duration::from_millis(300)).wait(),
        Busy,
        "timed out",
    );
    assert_eq!(client.queue("a").unwrap()[0].pid(), Some(holder.pid()));
    drop(queue);
    waiter.success();
}
