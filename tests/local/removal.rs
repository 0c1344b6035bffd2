//! Files that are removed by hand, and files that we must remove.

use std::fs;
use std::time::Duration;

use fairlock::ErrorKind::{Busy, Lost, Revoked};

use super::helper::Helper;
use super::site::{Site, assert_fails, files_in, lock, try_lock};
use crate::support::{LIMIT, eventually};

fn removal_is_forced(remove: fn(&Site)) {
    let site = Site::new();
    let (client, other) = (site.client(), site.client());
    let holder = lock(&client, "a");
    let mut waiter = other.mutex("a").unwrap().enqueue().unwrap();
    remove(&site);
    assert_eq!(holder.lost_within(LIMIT).expect("the holder is told").kind(), Lost);
    assert_fails(waiter.wait_for(LIMIT), Revoked, "removed");

    let next = try_lock(&other, "a").unwrap();
    assert!(next.fence() > holder.fence());
    assert_fails(holder.release(), Lost, "removed");
    assert_fails(try_lock(&client, "a"), Busy, "busy");
    next.release().unwrap();
}

#[test]
fn removing_the_directory_evicts_everyone() {
    removal_is_forced(|site| fs::remove_dir_all(&site.path).unwrap());
}

#[test]
fn moving_the_directory_evicts_everyone() {
    removal_is_forced(|site| fs::rename(&site.path, site.path.with_file_name("old")).unwrap());
}

#[test]
fn removing_a_queue_file_evicts_everyone() {
    removal_is_forced(|site| fs::remove_file(site.queue_file()).unwrap());
}

/// A client that only waits looks for a removal every 5 s, and a holder four times a second.
#[test]
fn a_removal_is_soon_known_to_those_who_have_waited_long() {
    let site = Site::new();
    let clients = [(); 4].map(|()| site.client());
    let first = lock(&clients[0], "a");
    let [second, third, mut fourth] =
        [1, 2, 3].map(|index| clients[index].mutex("a").unwrap().enqueue().unwrap());
    // Long enough for each to slow down.
    std::thread::sleep(Duration::from_secs(1));
    first.release().unwrap();
    let second = second.wait().unwrap();
    fs::remove_dir_all(&site.path).unwrap();
    assert_fails(fourth.wait_for(Duration::from_secs(3)), Revoked, "removed");
    assert_fails(third.wait(), Revoked, "removed");
    assert!(second.is_lost());
}

#[test]
fn a_client_that_keeps_coming_back_holds_up_nobody_between_its_tickets() {
    let site = Site::new();
    let (mut regular, other) = (site.helper(), site.client());
    eventually("the regular to stay present without a ticket", || {
        (0..3).for_each(|_| _ = (regular.order("lock a"), regular.order("release")));
        regular.stop();
        let is_kept = site.files().iter().any(|file| file.ends_with(".queue"));
        if !is_kept {
            regular.resume();
        }
        is_kept
    });
    assert_eq!(other.names().unwrap(), [""; 0]);
    try_lock(&other, "a").unwrap().release().unwrap();
    regular.kill();
    other.close().unwrap();
    site.wait_until_tidy();
}

#[test]
fn a_waiter_is_not_granted_a_lock_whose_file_has_gone() {
    let site = Site::new();
    let holder = lock(&site.client(), "a");
    let mut waiter = site.client().mutex("a").unwrap().enqueue().unwrap();
    fs::remove_dir_all(&site.path).unwrap();
    drop(holder);
    assert_fails(waiter.wait_for(LIMIT), Revoked, "removed");
}

#[test]
fn without_bells_the_lock_is_kept_and_still_passed_on() {
    let site = Site::new();
    let (mut holder, mut waiter) = (site.helper(), site.helper());
    holder.order("lock a");
    waiter.send("lock a");
    site.wait_for_queue("a", 2);
    for bell in site.files().iter().filter(|file| file.ends_with(".bell")) {
        fs::remove_file(site.store().join(bell)).unwrap();
    }
    assert_eq!(site.client().revoke("a", None).unwrap().len(), 1);
    holder.order("revoked");
    holder.order("release");
    waiter.success();
}

#[test]
fn a_name_that_is_used_again_at_once_keeps_its_file_until_it_is_idle() {
    let site = Site::new();
    let client = site.client();
    let is_kept = || site.files().iter().any(|file| file.ends_with(".queue"));
    let use_until_kept = || {
        eventually("the file to outlast a release", || {
            (0..2).for_each(|_| lock(&client, "a").release().unwrap());
            is_kept()
        });
    };
    use_until_kept();
    eventually("the idle file to go", || !is_kept());
    use_until_kept();
    client.close().unwrap();
    assert_eq!(site.files(), ["counter"]);
}

#[test]
fn unused_names_leave_nothing() {
    let site = Site::new();
    let client = site.client();
    for customer in 0..200 {
        lock(&client, &format!("customer/{customer}")).release().unwrap();
        assert!(client.queue(&format!("other/{customer}")).unwrap().is_empty());
    }
    assert_eq!(site.files().len(), 2, "the counter and one bell");
    client.close().unwrap();
    assert_eq!(files_in(&site.path), ["fairlock.d"]);
    assert_eq!(site.files(), ["counter"]);
}

#[test]
fn what_a_killed_last_holder_leaves_is_swept() {
    let site = Site::new();
    let mut holder = site.helper();
    // Few enough that a newcomer's first look is sure to find the dead bell.
    for name in 0..50 {
        holder.order(&format!("lock {name}"));
    }
    let living = site.client();
    let kept = lock(&living, "kept");
    holder.kill();
    let _newcomer = site.client();
    eventually("the counter, two bells and one queue to be left", || site.files().len() == 4);
    assert_eq!(living.names().unwrap(), ["kept"]);
    kept.release().unwrap();
}

#[test]
fn waiters_that_are_killed_do_not_make_a_busy_file_grow() {
    let site = Site::new();
    let _holder = lock(&site.client(), "a");
    for _ in 0..12 {
        let mut waiter = site.helper();
        waiter.send(&format!("lock a {}", "x".repeat(4000)));
        site.wait_for_queue("a", 2);
    }
    // Twelve such tickets take 240 cells of 256 bytes.
    assert!(fs::metadata(site.queue_file()).unwrap().len() < 100 * 256);
}

#[test]
fn a_relative_address_is_resolved_once() {
    let site = Site::new();
    let mut helper = Helper::start();
    helper.order(&format!("cd {}", site.scratch.path().display()));
    helper.order("connect ./locks");
    helper.order("cd /");
    helper.order("lock a");
    std::os::unix::fs::symlink("locks", site.path.with_file_name("link")).unwrap();
    let linked =
        fairlock::blocking::Client::connect(site.path.with_file_name("link").to_str().unwrap()).unwrap();
    assert_eq!(linked.address(), site.address());
    assert_fails(try_lock(&linked, "a"), Busy, "busy");
}
