//! A blocked caller sleeps on its client's pipe, in place of the directory's thread.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fairlock::ErrorKind;

use super::helper::Helper;
use super::site::{Site, lock};
use crate::support::{alone, eventually};

fn threads(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|thread| thread.unwrap().path())
}

/// Only a caller that listens makes this system call.
fn wait_for_a_listener(pid: u32) {
    let ppoll = format!("{} ", libc::SYS_ppoll);
    let listens = |thread: PathBuf| {
        fs::read_to_string(thread.join("syscall")).is_ok_and(|call| call.starts_with(&ppoll))
    };
    eventually("a caller to sleep on the pipe", || threads(pid).any(listens));
}

/// How often the directory's thread has gone to sleep, once it is asleep.
fn sleeps_of_the_directorys_thread(helper: &Helper) -> u64 {
    let statuses = || threads(helper.pid()).map(|thread| fs::read_to_string(thread.join("status")).unwrap());
    let mut status = String::new();
    eventually("the directory's thread to sleep", || {
        status = statuses().find(|status| status.starts_with("Name:\tfairlock-dir")).unwrap();
        status.contains("State:\tS")
    });
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn a_hand_off_to_a_blocked_caller_wakes_no_other_thread() {
    let site = Site::new();
    let client = site.client();
    let mut waiter = site.helper();
    // The thread has timers too, so not every hand-off finds it still.
    eventually("a hand-off that does not wake the directory's thread", || {
        let holder = lock(&client, "a");
        waiter.send("lock a");
        wait_for_a_listener(waiter.pid());
        let before = sleeps_of_the_directorys_thread(&waiter);
        holder.release().unwrap();
        waiter.success();
        let after = sleeps_of_the_directorys_thread(&waiter);
        waiter.order("release");
        after == before
    });
}

#[test]
fn a_caller_that_listens_passes_on_the_wake_ups_of_others_and_hears_of_a_death() {
    alone(|| {
        let site = Site::new();
        let client = site.client();
        let mut other = site.helper();
        other.order("lock first");
        other.order("lock second");
        let held = lock(&client, "held");
        std::thread::scope(|scope| {
            let listener = scope.spawn(|| lock(&client, "first"));
            wait_for_a_listener(std::process::id());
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
    });
}
