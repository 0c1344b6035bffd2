//! What we store, which is frozen, and what we make of keys that others have stored.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use fairlock::{ErrorKind, Mode};
use serde_json::{Value, json};

use super::*;
use crate::support::{Cluster, LIMIT, Service, eventually, unique_root, wait_for};

fn stored(key: &str) -> Value {
    let reply: Value = serde_json::from_str(&shared().etcdctl(&["get", key, "-w", "json"])).unwrap();
    reply["kvs"][0].clone()
}

fn value(key: &str) -> String {
    shared().etcdctl(&["get", key, "--print-value-only"]).trim_end().into()
}

fn stored_lease(key: &str) -> String {
    format!("{:016x}", stored(key)["lease"].as_u64().unwrap_or(0))
}

#[test]
#[ignore = "needs etcd"]
fn the_stored_format_is_pinned() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let mutex = client.mutex("a/b").unwrap().lock().label("v42").wait().unwrap();
    let _reader = client.rwlock("r").unwrap().read().wait().unwrap();
    let _permit = client.semaphore("s", 3).unwrap().acquire().wait().unwrap();
    let (lease, fence) = (lease_of(mutex.id()).to_owned(), mutex.fence());

    let expected = [("a/b", "1-lock"), ("r", "2-read"), ("s", "3-slots3")];
    let expected = expected.map(|(name, ending)| format!("{root}/{name}/fairlock-{lease}-{ending}"));
    assert_eq!(keys(shared(), &root), expected);
    assert!(expected.iter().all(|key| stored_lease(key) == lease));
    assert_eq!(stored(&expected[0])["create_revision"], fence);
    assert_eq!((mutex.id(), mutex.sequence()), (&*format!("fairlock-{lease}-1-lock@{fence}"), fence));

    let noted = || serde_json::from_str::<Value>(&value(&expected[0])).unwrap();
    let data = wait_for("the time of the grant", || Some(noted()).filter(|data| data["held_ms"].is_u64()));
    let pinned = json!({"fairlock": 1, "mode": "exclusive", "pid": std::process::id(), "label": "v42",
        "host": data["host"], "user": data["user"], "since_ms": data["since_ms"], "held_ms": data["held_ms"]});
    assert_eq!(data, pinned);
    assert_eq!(serde_json::from_str::<Value>(&value(&expected[2])).unwrap()["slot"], 0);

    mutex.release().unwrap();
    let receipt = format!("{root}/./released/{lease}");
    assert_eq!((value(&receipt), stored_lease(&receipt)), (fence.to_string(), lease));
    assert_eq!(client.names().unwrap(), ["r", "s"]);
    client.close().unwrap();
    assert_eq!(keys(shared(), &root), [""; 0]);
}

#[test]
#[ignore = "needs etcd"]
fn a_key_is_used_again_but_an_id_is_not() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let first = hold(&client, "a");
    let (id, fence) = (first.id().to_owned(), first.fence());
    first.release().unwrap();
    let second = hold(&client, "a");
    assert_eq!(key_of(&root, "a", second.id()), key_of(&root, "a", &id));
    assert!(second.id() != id && second.fence() > fence);
    assert!(client.force_revoke("a", Some(&id)).unwrap().is_empty());
    assert!(!client.is_current("a", fence).unwrap());
    second.release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_prefix_is_used_verbatim_and_may_be_empty() {
    let cluster = Cluster::start(Service::Etcd);
    for (prefix, name) in [("", "plain"), ("app:", "x/y")] {
        let client = connect(&cluster.url(&format!("?prefix={prefix}")));
        let guard = hold(&client, name);
        let key = format!("{prefix}{name}/fairlock-{}-1-lock", lease_of(guard.id()));
        assert_eq!(keys(&cluster, ""), [key]);
        assert_eq!(client.names().unwrap(), [name]);
        client.close().unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn nested_and_similar_names_are_independent() {
    let client = connect(&shared().url(&unique_root()));
    let names = ["a/b/c", "a/b", "a0", "ab", "a"];
    let guards = names.map(|name| client.mutex(name).unwrap().try_lock().wait().unwrap());
    for guard in &guards {
        assert_eq!(client.queue(guard.name()).unwrap().len(), 1);
    }
}

#[test]
#[ignore = "needs etcd"]
fn odd_keys_and_values_are_exclusive_tickets() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let leaves: [&[u8]; 6] = [
        b"",
        b"\xff\x01 %41@7",
        b"fairlock-0000000000000001-1-slots0",
        b"fairlock-0000000000000001-1-slots99999999999",
        b"fairlock-0000000000000001-1-later",
        b"fairlock-1-1-read",
    ];
    for leaf in leaves {
        let key = [format!("{root}/a/").as_bytes(), leaf].concat();
        let mut put = shared().etcdctl_command();
        put.arg("put").args([&key[..], b"{\"fairlock\":1,\"slot\":-1,\xff"].map(OsStr::from_bytes));
        assert!(put.output().unwrap().status.success());

        let mut reader = client.rwlock("a").unwrap().read().enqueue().unwrap();
        assert_waiting(&mut reader);
        let odd = &client.queue("a").unwrap()[0];
        assert_eq!((odd.mode(), odd.is_holding()), (Mode::Exclusive, true));
        assert!(odd.id().bytes().all(|byte| byte.is_ascii_graphic()), "{:?}", odd.id());
        client.force_revoke("a", Some(odd.id())).unwrap();
        granted(reader).release().unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_listing_may_be_larger_than_four_megabytes() {
    let client = connect(&shared().url(&unique_root()));
    let (mutex, label) = (client.mutex("a").unwrap(), "\u{1}".repeat(4096));
    // JSON spends six bytes on each of these characters.
    let tickets: Vec<_> = (0..200).map(|_| mutex.lock().label(&label).enqueue().unwrap()).collect();
    let queue = client.queue("a").unwrap();
    assert!(queue.iter().map(|info| info.id().to_owned()).eq(tickets.iter().map(Ticket::id)));
    assert_eq!(queue[199].label(), Some(&*label));
    client.close().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn revoking_and_claiming_keep_the_lease() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let permit = client.semaphore("a", 2).unwrap().acquire().wait().unwrap();
    let key = key_of(&root, "a", permit.id());
    eventually("the time of the grant", || value(&key).contains("held_ms"));
    connect(&shared().url(&root)).revoke("a", None).unwrap();
    eventually("the revocation", || permit.is_revoked());
    // One write each: the ticket, the slot, the time and the revocation.
    assert_eq!((stored_lease(&key), &stored(&key)["version"]), (lease_of(permit.id()).into(), &json!(4)));
    assert_eq!(client.queue("a").unwrap()[0].slot(), Some(0));
}

#[test]
#[ignore = "needs etcd"]
fn a_ticket_taken_off_its_lease_is_put_back_and_released() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let guard = hold(&client, "a");
    let key = key_of(&root, "a", guard.id());
    shared().etcdctl(&["put", &key, "overwritten"]);
    eventually("the lease to be restored", || stored_lease(&key) == lease_of(guard.id()));
    assert_eq!(value(&key), "overwritten");
    guard.release().unwrap();
    assert_eq!(keys(shared(), &key), [""; 0]);
}

#[test]
#[ignore = "needs etcd"]
fn a_ticket_taken_off_its_lease_unseen_goes_although_the_session_has_expired() {
    let (root, proxy) = (unique_root(), shared().member(0).proxy());
    let client = connect(&proxy.url(&root));
    let guard = hold(&client, "a");
    let key = key_of(&root, "a", guard.id());
    proxy.refuse();
    shared().etcdctl(&["put", &key, "overwritten"]);
    shared().etcdctl(&["lease", "revoke", lease_of(guard.id())]);
    assert_eq!(keys(shared(), &key), [&*key]);
    proxy.heal();
    assert_eq!(guard.lost_within(LIMIT).unwrap().kind(), ErrorKind::Lost);
    drop(guard);
    eventually("the ticket to go", || keys(shared(), &key).is_empty());
}

#[test]
#[ignore = "needs etcd"]
fn the_ttl_is_the_one_that_etcd_granted() {
    let url = shared().url(&unique_root());
    for (asked_ms, granted_seconds) in [(100, 2), (4200, 5)] {
        let client = connect_with_ttl(&url, Duration::from_millis(asked_ms));
        assert_eq!(hold(&client, "a").ttl(), Some(Duration::from_secs(granted_seconds)));
    }
}
