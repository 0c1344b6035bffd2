//! `FileLock`, `fairlock flock` and `fairlock fence`.

use std::fs::{self, File, TryLockError};
use std::time::Duration;

use fairlock::ErrorKind;
use fairlock::blocking::{FenceGate, FileLock};

use super::job::job;
use super::rig::{FAIRLOCK, Rig, code_of, is_alive, kill, run};
use crate::support::eventually;

fn wait_for_waiters(rig: &Rig, count: usize) {
    let client = rig.client();
    eventually("the file's queue to reach its length", || {
        client.queues(None).unwrap().values().flatten().count() == count
    });
}

#[test]
fn a_file_lock_is_the_systems_own() {
    let rig = Rig::new();
    let lock = FileLock::new(rig.path("file")).queue_at(&rig.url);
    let readers = [lock.lock().shared().wait().unwrap(), lock.try_lock().shared().wait().unwrap()];
    let other = File::open(rig.path("file")).unwrap();
    assert!(matches!(other.try_lock(), Err(TryLockError::WouldBlock)));
    drop(readers);
    other.try_lock().unwrap();
    assert_eq!(lock.lock().timeout(Duration::from_millis(50)).wait().unwrap_err().kind(), ErrorKind::Busy);
    drop(other);
    assert!(!lock.lock().wait().unwrap().is_lost());
}

#[test]
fn those_who_wait_for_a_file_are_served_in_order() {
    let rig = Rig::new();
    let guard = FileLock::new(rig.path("file")).queue_at(&rig.url).lock().shared().wait().unwrap();
    let mut waiters = Vec::new();
    for (number, mode) in (1..).zip(["-x", "-s", "-x", "-x"]) {
        waiters.push(rig.start(&format!("flock {mode} file"), &[&format!("note {number}")]));
        wait_for_waiters(&rig, number);
    }
    rig.run("flock -n -s file", &["note never"]).expect(1, "");
    assert_eq!(rig.run("status file", &[]).expect(0, "file").matches("exclusive").count(), 3);
    drop(guard);
    waiters.iter_mut().for_each(|waiter| assert_eq!(code_of(waiter), 0));
    assert_eq!(rig.log(), ["1", "2", "3", "4"]);
    rig.run("flock file", &["exit 3"]).expect(3, "");
    rig.run("flock file no-such-program", &[]).expect(69, "command not found");
    crate::chaos::wait_until_tidy(rig.url.as_ref());
}

#[test]
fn a_command_does_not_outlive_its_lock_on_a_file_or_a_gate() {
    for words in ["flock file", "fence gate 7"] {
        let rig = Rig::new();
        let mut holder = rig.start(words, &["live command", "make started", "await go"]);
        rig.wait_for_file("started");
        let mut next = rig.start(words, &["note-life command"]);
        kill(&mut holder);
        if cfg!(unix) {
            // It has inherited the lock.
            let file = File::open(rig.path(words.split(' ').nth(1).unwrap())).unwrap();
            assert!(is_alive(&rig.path("command")) && file.try_lock().is_err());
            rig.make("go");
        }
        assert_eq!(code_of(&mut next), 0);
        assert_eq!(rig.log(), ["dead"]);
    }
}

#[test]
fn a_waiter_for_a_file_that_is_killed_leaves_the_queue_and_runs_nothing() {
    let rig = Rig::new();
    let guard = FileLock::new(rig.path("file")).queue_at(&rig.url).lock().wait().unwrap();
    let mut waiter = rig.start("flock file", &["note never"]);
    wait_for_waiters(&rig, 1);
    kill(&mut waiter);
    wait_for_waiters(&rig, 0);
    drop(guard);
    let mut nested = rig.command("flock file", &[]);
    nested.args([FAIRLOCK, "flock", "other"]).args(job(&["note ran", "exit 3"]));
    run(nested).expect(3, "");
    assert_eq!(rig.log(), ["ran"]);
}

#[test]
fn a_gate_refuses_a_stale_fence_and_can_be_read_while_it_is_locked() {
    let rig = Rig::new();
    rig.run("fence gate 7", &["exit 3"]).expect(3, "");
    rig.run("fence gate 6", &["note never"]).expect(76, "stale");
    let gate = FenceGate::new(rig.path("gate"));
    let _admission = gate.admit(9).unwrap();
    assert_eq!(gate.mark().unwrap(), Some(9));
    assert!(
        fs::read_to_string(rig.path("gate")).unwrap().starts_with("fairlock-gate 1 00000000000000000009 ")
    );
}
