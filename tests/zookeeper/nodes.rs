//! What we store, and what we make of what others have stored.

use fairlock::{ErrorKind, Mode};
use zookeeper_client::CreateMode::{Ephemeral, EphemeralSequential, Persistent};

use super::site::{Site, assert_mentions};
use crate::expect::{eventually, fails, ok, waits};
use crate::support::{Cluster, Service};

/// Whether `name` is `pattern`, in which `#` stands for a hexadecimal digit.
fn fits(name: &str, pattern: &str) -> bool {
    let same =
        |(have, want): (char, char)| have == want || (want == '#' && matches!(have, '0'..='9' | 'a'..='f'));
    name.len() == pattern.len() && name.chars().zip(pattern.chars()).all(same)
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn tickets_are_written_in_the_documented_format() {
    let site = Site::shared().await;
    let (curator, kazoo) = ("_c_fa1210c4-####-####-####-############", "fa1210c4########################");
    for (dialect, id, endings) in [
        ("curator", curator, ["-lock-", "-read-lock-", "-slots3-lock-"]),
        ("curator-rw", curator, ["-__WRIT__", "-__READ__", "-slots3-__WRIT__"]),
        ("kazoo", kazoo, ["__lock__", "__rlock__", "-slots3__lock__"]),
    ] {
        let client = site.client(&format!("?dialect={dialect}"));
        let requests = [
            ("exclusive", client.mutex("a/b é").unwrap().lock()),
            ("shared", client.rwlock("a/b é").unwrap().read()),
            ("slot", client.semaphore("a/b é", 3).unwrap().acquire()),
        ];
        for ((mode, request), ending) in requests.into_iter().zip(endings) {
            let guard = ok(request.label("v42")).await;
            assert_eq!(site.children("a/b é").await, [guard.id()]);
            assert!(fits(guard.id(), &format!("{id}{ending}{:010}", guard.sequence())), "{}", guard.id());
            let (data, stat) =
                site.plain.get_data(&site.path(&format!("a/b é/{}", guard.id()))).await.unwrap();
            assert!(stat.ephemeral_owner != 0 && stat.czxid as u64 == guard.fence());
            let data: serde_json::Value = serde_json::from_slice(&data).unwrap();
            assert!(data["fairlock"] == 1 && data["mode"] == mode && data["label"] == "v42", "{data}");
            assert_eq!(data["slot"].as_u64(), (mode == "slot").then_some(0));
            ok(guard.release()).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn tickets_in_the_documented_format_are_read() {
    let site = Site::shared().await;
    let data =
        br#"{"fairlock":1,"mode":"slot","host":"h","pid":7,"user":"u","since_ms":1,"slot":0,"new":[]}"#;
    site.create("job/_c_fa1210c4-0000-4000-8000-000000000000-slots2-lock-", data, EphemeralSequential).await;
    let shown = &ok(site.observer.queue("job")).await[0];
    assert_eq!((shown.mode(), shown.slot(), shown.pid()), (Mode::Slots(2), Some(0), Some(7)));
    assert_eq!(ok(site.client("").semaphore("job", 2).unwrap().acquire()).await.slot(), Some(1));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn only_a_marker_in_the_write_that_deletes_a_ticket_clears_the_queue() {
    let site = Site::shared().await;
    site.create("job/_c_0f8fad5b-lock-", b"", EphemeralSequential).await;
    let prefix = "job/_c_fa1210c4-0000-4000-8000-000000000000-lock-";
    let ahead = site.create(prefix, b"", EphemeralSequential).await;
    let mut ticket = ok(site.client("").mutex("job").unwrap().lock().enqueue()).await;
    waits(&mut ticket).await;
    let path = site.path(&format!("job/{ahead}"));
    site.plain.set_data(&path, format!("released-{ahead}").as_bytes(), None).await.unwrap();
    waits(&mut ticket).await;
    site.plain.delete(&path, None).await.unwrap();
    waits(&mut ticket).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn unknown_ephemeral_children_are_exclusive_tickets_whatever_they_hold() {
    let site = Site::shared().await;
    let huge = vec![b'{'; 500_000];
    for (child, data, mode) in [
        ("worker-", &b"\xff\xfe\x00"[..], EphemeralSequential),
        ("no number é", b"", Ephemeral),
        ("7", br#"{"fairlock":1,"mode":"shared","pid":-1,"since_ms":1e99}"#, Ephemeral),
        ("_c_0f8fad5b-lock--2147483648", &huge, Ephemeral),
        ("_c_fa1210c4-slots0-lock-", b"[]", EphemeralSequential),
        ("_c_fa1210c4-slots99999999999-lock-", b"null", EphemeralSequential),
    ] {
        let id = site.create(&format!("job/{child}"), data, mode).await;
        let mut ticket = ok(site.client("").rwlock("job").unwrap().read().enqueue()).await;
        waits(&mut ticket).await;
        let shown = &ok(site.observer.queue("job")).await[0];
        assert_eq!((shown.id(), shown.mode(), shown.is_holding()), (&*id, Mode::Exclusive, true));
        assert_eq!(ok(site.observer.names()).await, ["job"]);
        ok(site.observer.force_revoke("job", Some(&id))).await;
        ok(ok(ticket).await.release()).await;
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn nested_locks_and_other_lasting_children_are_not_tickets() {
    let site = Site::shared().await;
    let client = site.client("");
    site.create("job/settings", b"x", Persistent).await;
    let _nested =
        ok(client.lock_all(["job/0000000000", "job/order-0000000001", "job/lock--0000000001"])).await;
    let guard = ok(client.mutex("job").unwrap().try_lock()).await;
    let shown = ok(client.queue("job")).await;
    assert!(matches!(&*shown, [only] if only.id() == guard.id()), "{shown:?}");
    assert_eq!(ok(client.names()).await.len(), 4);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_lock_under_an_ephemeral_node_is_an_error() {
    let site = Site::shared().await;
    site.create("service", b"", Ephemeral).await;
    for name in ["service", "service/a/b"] {
        assert_mentions(
            &fails(ErrorKind::Io, site.client("").mutex(name).unwrap().lock()).await,
            "ephemeral",
        );
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_missing_root_is_made_and_unused_names_are_swept_away() {
    let cluster = Cluster::builder(Service::ZooKeeper).flag("-Dznode.container.checkIntervalMs=50").start();
    let site = Site::on(&cluster).await;
    let client = site.client("/deep/root");
    // The sweeper races these creates, at every level.
    for round in 0..20 {
        ok(ok(client.mutex("a/b").unwrap().lock()).await.release()).await;
        tokio::time::sleep(std::time::Duration::from_millis(round * 8)).await;
    }
    let swept = async || site.plain.check_stat(&site.root).await.unwrap().is_none();
    eventually("the root to be swept away", swept).await;

    let top = crate::zookeeper::site::client(&cluster.url(""));
    let guard = ok(top.mutex("job").unwrap().lock()).await;
    assert_eq!(site.plain.list_children("/job").await.unwrap(), [guard.id()]);
    assert_eq!(ok(top.names()).await, ["job"]);
}
