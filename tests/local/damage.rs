//! Files that are damaged or planted. None gives two holders, and none is followed out of the directory.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use fairlock::ErrorKind::{Busy, InvalidInput, Io};
use fairlock::blocking::Client;

use super::site::{Site, assert_fails, files_in, lock, open, try_lock};
use crate::support::LIMIT;

#[test]
fn no_changed_byte_and_no_truncation_lets_a_second_holder_in() {
    let site = Site::new();
    let (mut holder, client) = (site.helper(), site.client());
    holder.order("lock a");
    // Stopped, so that it cannot notice the damage and leave.
    holder.stop();
    let (file, sound) = (open(&site.queue_file()), fs::read(site.queue_file()).unwrap());
    let meaningful = || (0..100).chain(1270..sound.len());
    for at in meaningful() {
        for flip in [0x01, 0x80, 0xff] {
            file.write_all_at(&sound, 0).unwrap();
            file.write_all_at(&[sound[at] ^ flip], at as u64).unwrap();
            let refusal = try_lock(&client, "a").expect_err("a second holder");
            assert!(matches!(refusal.kind(), Busy | Io), "byte {at}: {refusal:?}");
        }
    }
    for length in meaningful() {
        file.write_all_at(&sound, 0).unwrap();
        file.set_len(length as u64).unwrap();
        assert_fails(try_lock(&client, "a"), Io, "is damaged");
    }
}

#[test]
fn a_holder_whose_file_is_emptied_is_told_and_the_lock_mends() {
    let site = Site::new();
    let client = site.client();
    let holder = lock(&client, "a");
    open(&site.queue_file()).set_len(0).unwrap();
    assert!(holder.lost_within(LIMIT).is_some());
    let fence = holder.fence();
    assert!(holder.release().is_err());
    assert!(try_lock(&client, "a").unwrap().fence() > fence);
}

#[test]
fn whatever_a_power_cut_leaves_is_mended_and_fences_rise() {
    for remains in [&b""[..], &[0; 2000], b"fairlock-counter 1 12"] {
        let site = Site::new();
        let (client, mut holder) = (site.client(), site.helper());
        let fence = holder.order("lock a");
        holder.kill();
        fs::write(site.queue_file(), remains).unwrap();
        fs::write(site.store().join("counter"), remains).unwrap();
        assert!(client.queue("a").unwrap().is_empty());
        let guard = try_lock(&client, "a").unwrap();
        let next = guard.fence();
        assert!(next > fence);
        guard.release().unwrap();
        let counter = fs::read_to_string(site.store().join("counter")).unwrap();
        assert!(counter.contains(&next.to_string()) && counter.ends_with('\n'), "{counter:?}");
    }
}

#[test]
fn planted_links_and_pipes_are_refused() {
    let site = Site::new();
    let (client, victim) = (site.client(), site.scratch.path().join("victim"));
    let guard = lock(&client, "a");
    let queue = site.queue_file();
    guard.release().unwrap();

    symlink(&victim, &queue).unwrap();
    assert_fails(try_lock(&client, "a"), Io, "not a regular file");
    assert!(!victim.exists());
    fs::write(&victim, "precious").unwrap();
    assert_fails(try_lock(&client, "a"), Io, "not a regular file");
    fs::remove_file(&queue).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &queue, rustix::fs::Mode::RWXU).unwrap();
    assert_fails(try_lock(&client, "a"), Io, "not a regular file");

    fs::remove_file(site.store().join("counter")).unwrap();
    symlink(&victim, site.store().join("counter")).unwrap();
    assert_fails(Client::connect(site.address()), Io, "not a regular file");
    assert_eq!(fs::read_to_string(&victim).unwrap(), "precious");
}

#[test]
fn a_link_in_place_of_the_store_is_refused() {
    let site = Site::new();
    let elsewhere = site.scratch.path().join("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    symlink(&elsewhere, site.store()).unwrap();
    assert_fails(Client::connect(site.address()), Io, "no directory");
    assert!(files_in(&elsewhere).is_empty());
}

#[test]
fn a_file_is_no_address() {
    let site = Site::new();
    fs::write(site.path.join("app.lock"), "").unwrap();
    for path in ["app.lock", "app.lock/below"] {
        assert_fails(
            Client::connect(&format!("{}/{path}", site.address())),
            InvalidInput,
            "must be a directory",
        );
    }
}
