//! A blocked caller sleeps on its client's pipe, in place of the directory's thread.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fairlock::ErrorKind;

use super::helper::Helper;
use super::site::{Site, lock};
use crate::support::eventually;

fn threads(helper: &Helper) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{}/task", helper.pid())).unwrap().map(|thread| thread.unwrap().path())
}

/// Only a caller that listens makes this system call.
fn has_a_listener(helper: &Helper) -> bool {
    let ppoll = format!("{} ", libc::SYS_ppoll);
    threads(helper).any(|thread| fs::read_to_string(thread.join("syscall")).unwrap().starts_with(&ppoll))
}

/// How often the directory's thread has gone to sleep, once every thread is asleep.
fn sleeps_of_the_directorys_thread(helper: &Helper) -> u64 {
    let mut statuses = Vec::new();
    eventually("the helper to sleep", || {
        statuses = threads(helper).map(|thread| fs::read_to_string(thread.join("status")).unwrap()).collect();
        statuses.iter().all(|status| status.contains("State:\tS"))
    });
    let status = statuses.iter().find(|status| status.starts_with("Name:\tfairlock-dir")).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn a_hand_off_to_a_blocked_caller_wakes_no_other_thread() {
    let site = Site::new();
    let client = site.client();
    let mut waiter = site.helper();
    // The thread has timers too, and a caller that finds it busy leaves the wait to it.
    eventually("a hand-off that does not wake the directory's thread", || {
        let holder = lock(&client, "a");
        waiter.send("lock a");
        site.wait_for_queue("a", 2);
        let before = sleeps_of_the_directorys_thread(&waiter);
        let has_listened = has_a_listener(&waiter);
        holder.release().unwrap();
        waiter.success();
        let after = sleeps_of_the_directorys_thread(&waiter);
        waiter.order("release");
        has_listened && after == before
    });
}

#[test]
fn a_caller_that_listens_passes_on_the_wake_ups_of_others_and_hears_of_a_death() {
    let site = Site::new();
    let client = site.client();
    let mut other = site.helper();
    other.order("lock first");
    other.order("lock second");
    let held = lock(&client, "held");
    std::thread::scope(|scope| {
        let listener = scope.spawn(|| lock(&client, "first"));
        site.wait_for_queue("first", 2);
        let second = scope.spawn(|| lock(&client, "second"));
        site.wait_for_queue("second", 2);
        let impatient = client.mutex("first").unwrap().lock().timeout(Duration::from_millis(50)).wait();
        assert!(matches!(impatient.unwrap_err().kind(), ErrorKind::Busy | ErrorKind::Unreachable));

        other.order("revoke held");
        held.revoked();
        other.order("release");
        second.join().unwrap().release().unwrap();
        assert!(!listener.is_finished());
        other.kill();
        listener.join().unwrap().release().unwrap();
    });
}
