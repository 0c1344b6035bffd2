//! The stored format, pinned from both sides: this test plays another program that follows docs/internals/format.md.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use fairlock::ErrorKind::Io;
use fairlock::Mode;
use fairlock::blocking::Client;

use super::site::{AREA, Site, assert_fails, find_lock, lock, lock_bytes, open, try_lock};
use crate::support::{eventually, wait_for};

const NAME: &str = "gpu/é";
const KEY: u128 = 0x62e9c20bf43c64bf6f0888918be86852;
const FILE: &str = "gpu__-62e9c20bf43c64bf6f0888918be86852.queue";
const OWNER: i64 = 0x12_3456_789a;
/// Far ahead of the clock, as after the clock has been set back.
const NUMBER: u64 = 9_000_000_000_000_001;
const HEADER: &str = "fairlock-queue 1 00009000000000000001 0000001 gpu/é a2fd69129b16d161\n";
const NEXT_HEADER: &str = "fairlock-queue 1 00009000000000000002 0000002 gpu/é 30ba5e0ce77264e1\n";
const COUNTER: &str = "fairlock-counter 1 00009000000000000002 de23dc5a035b808d\n";
/// A ticket for two slots that stands and has claimed slot 0.
const CELL: &[u8] = b"\x0f\x0f\x0f\0\0\0\xff\xff\
    \x01\x80\xfa\xca\x73\xf9\x1f\0\x9a\x78\x56\x34\x12\0\0\0\x02\0\0\0\0\0\x38\0\
    \x97\xf8\x9c\xfd\xd3\x9f\x7c\xc9\
    {\"fairlock\":1,\"host\":\"build-3\",\"pid\":4121,\"label\":\"v42\"}";

#[test]
fn version_one_is_read_and_written() {
    let site = Site::new();
    let (client, path) = (site.client(), site.store().join(FILE));
    let own_bell = site.files().into_iter().find(|file| file.ends_with(".bell")).unwrap();
    let bell = site.store().join("123456789a.bell");
    rustix::fs::mkfifoat(rustix::fs::CWD, &bell, rustix::fs::Mode::RWXU).unwrap();
    let mut bell = open(&bell);
    rustix::io::ioctl_fionbio(&bell, true).unwrap();
    fs::write(&path, HEADER).unwrap();
    let file = open(&path);
    file.write_all_at(&[CELL, &[0; 256][CELL.len()..]].concat(), 1280).unwrap();
    lock_bytes(&file, libc::F_RDLCK, AREA + OWNER, 1);

    let [theirs] = &client.queue(NAME).unwrap()[..] else { panic!("one ticket") };
    assert_eq!((theirs.id(), theirs.fence()), ("9000000000000001-0", Some(NUMBER)));
    assert_eq!((theirs.mode(), theirs.slot()), (Mode::Slots(2), Some(0)));
    assert_eq!((theirs.host(), theirs.pid(), theirs.label()), (Some("build-3"), Some(4121), Some("v42")));

    let guard = client.semaphore(NAME, 2).unwrap().try_acquire().wait().unwrap();
    let (owner, _) = find_lock(&file, 1).unwrap();
    assert_eq!(own_bell, format!("{owner:010x}.bell"));
    let stored = fs::read(&path).unwrap();
    assert!(stored.starts_with(NEXT_HEADER.as_bytes()) && stored.len() == 1280 + 512);
    let ours = &stored[1280 + 256..];
    assert_eq!(ours[..8], *b"\x0f\x0f\x0f\0\x01\0\xfe\xff");
    assert_eq!(
        ours[8..30],
        [&(NUMBER + 1).to_le_bytes()[..], &owner.to_le_bytes(), b"\x02\0\0\0\0\0"].concat()
    );
    assert!(ours[40..].starts_with(br#"{"fairlock":1,"mode":"slot","#));

    let mut next_ring = || {
        let mut ring = [0; 20];
        wait_for("a ring", || bell.read_exact(&mut ring).ok());
        ring.to_vec()
    };
    let ring = |cell: u32| [&KEY.to_le_bytes()[..], &cell.to_le_bytes()].concat();
    client.revoke(NAME, Some(theirs.id())).unwrap();
    assert_eq!(next_ring(), ring(0));
    assert_eq!(fs::read(&path).unwrap()[1280..1283], *b"\x0f\x33\x0f");

    // The owner leaves its cell as soon as it hears, so the watch comes first.
    lock_bytes(&file, libc::F_RDLCK, 4 * AREA + OWNER, 1);
    file.write_all_at(b"\x33", 1280 + 256 + 2).unwrap();
    open(&site.store().join(own_bell)).write_all(&ring(1)).unwrap();
    eventually("the removal to be noticed", || guard.is_lost());
    drop(guard);
    eventually("our watch to be rung", || next_ring() == ring(1));
    assert_eq!(fs::read(&path).unwrap()[1280 + 256], 0x33);

    drop((file, bell));
    client.close().unwrap();
    site.wait_until_tidy();
    assert_eq!(fs::read_to_string(site.store().join("counter")).unwrap(), COUNTER);
}

#[test]
fn an_exclusive_release_leaves_its_proof() {
    let site = Site::new();
    let holder = lock(&site.client(), "a");
    let (_waiter, file) = (site.client().mutex("a").unwrap().enqueue().unwrap(), open(&site.queue_file()));
    eventually("the waiter to watch cell 0", || find_lock(&file, 3).is_some());
    holder.release().unwrap();
    assert_eq!(fs::read(site.queue_file()).unwrap()[1280], 0x55);
}

#[test]
fn fences_rise_while_the_clock_is_behind_the_counter() {
    let site = Site::new();
    let client = site.client();
    fs::write(site.store().join("counter"), COUNTER).unwrap();
    for fence in NUMBER + 2..NUMBER + 5 {
        let guard = lock(&client, "a");
        assert_eq!(guard.fence(), fence);
        guard.release().unwrap();
    }
    let mut killed = site.helper();
    assert_eq!(killed.order("lock a"), NUMBER + 5);
    killed.kill();
    client.close().unwrap();
    site.wait_until_tidy();
    assert_eq!(lock(&site.client(), "a").fence(), NUMBER + 6);
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let site = Site::new();
    let client = site.client();
    let (queue, counter) =
        ("fairlock-queue 3 anything 7c44acdb437e1d3f\n", "fairlock-counter 2 anything b42336385c77b017\n");
    fs::write(site.store().join(FILE), queue).unwrap();
    assert_fails(try_lock(&client, NAME), Io, "format version 3; upgrade");
    fs::write(site.store().join("counter"), counter).unwrap();
    assert_fails(Client::connect(site.address()), Io, "format version 2; upgrade");
    assert_eq!(fs::read_to_string(site.store().join(FILE)).unwrap(), queue);
    assert_eq!(fs::read_to_string(site.store().join("counter")).unwrap(), counter);
}

#[test]
fn a_file_that_holds_another_name_is_not_shared() {
    let site = Site::new();
    let client = site.client();
    let _holder = lock(&client, "a");
    fs::hard_link(site.queue_file(), site.store().join(FILE)).unwrap();
    assert_fails(try_lock(&client, NAME), Io, "another lock name");
}
