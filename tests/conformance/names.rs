//! The same names are valid, equal and independent on every back end.

use fairlock::ErrorKind::{Busy, InvalidInput};

use super::rig::{Rig, eventually, fails, ok};
use crate::support::{Cluster, Service};

cases! { everywhere:
    slashes_at_either_end_change_nothing,
    distinct_names_are_independent,
    a_nested_lock_is_no_part_of_its_parents_queue,
    bad_names_are_refused_with_the_reason,
}

cases! { across_processes: unused_names_do_not_pile_up }

async fn slashes_at_either_end_change_nothing(rig: &Rig) {
    let guard = ok(rig.mutex("/a/b/").lock()).await;
    assert_eq!(guard.name(), "a/b");
    // PostgreSQL's address has no root to end in one.
    let slash = if rig.service() == Some(Service::Postgres) { "" } else { "/" };
    let other = rig.keep(crate::conformance::rig::builder(&format!("{}{slash}", rig.url())));
    for spelling in ["a/b", "/a/b", "a/b/"] {
        fails(Busy, other.mutex(spelling).unwrap().try_lock()).await;
        assert_eq!(ok(other.queue(spelling)).await[0].id(), guard.id());
    }
}

async fn distinct_names_are_independent(rig: &Rig) {
    let widest = "w".repeat(200);
    let longest = format!("{0}/{0}/{0}/{0}/{0}/{1}", "字".repeat(66), "x".repeat(29));
    let (deepest, punctuated) = (["d"; 40].join("/"), "%".repeat(200));
    let mut names = vec![
        "a",
        "ab",
        "A",
        "a/b",
        "a/b/c",
        "a0",
        "a.",
        "a b",
        " a",
        "a ",
        "a%2Fb",
        "a%20b",
        "a\\b",
        "a+b",
        "é",
        "e\u{301}",
        "замок/锁",
        ".hidden",
        "...",
        "-n",
        "*",
        "a?x=1#y",
        "$(x);'\"",
        "0000000001",
        "a/1",
        "a/lock-1",
        "zookeeper",
        "counter",
        "a/694d77aa9e38260f",
        &widest,
        &longest,
        &deepest,
        &punctuated,
    ];
    let (ours, theirs) = (rig.client(), rig.client());
    let mut guards = Vec::new();
    for name in &names {
        guards.push(ok(ours.mutex(name).unwrap().try_lock()).await);
    }
    for guard in &guards {
        assert_eq!(rig.ids(guard.name()).await, [guard.id()]);
        fails(Busy, theirs.mutex(guard.name()).unwrap().try_lock()).await;
    }
    names.sort_unstable();
    assert_eq!(ok(theirs.names()).await, names);
}

async fn a_nested_lock_is_no_part_of_its_parents_queue(rig: &Rig) {
    let inner = ok(rig.mutex("a/b").lock()).await;
    assert_eq!(ok(rig.observer().names()).await, ["a/b"]);
    let outer = ok(rig.mutex("a").try_lock()).await;
    let _inner_waiter = ok(rig.mutex("a/b").enqueue()).await;
    let outer_waiter = ok(rig.mutex("a").enqueue()).await;
    assert_eq!(ok(outer_waiter.position()).await, 1);
    assert_eq!(ok(rig.observer().force_revoke("a", None)).await[0].id(), outer.id());
    ok(ok(outer_waiter).await.release()).await;
    ok(inner.release()).await;
}

async fn bad_names_are_refused_with_the_reason(rig: &Rig) {
    let client = rig.client();
    let (wide, long) = ("w".repeat(201), ["x"; 513].join("/"));
    for (name, reason) in [
        ("", "empty"),
        ("/", "empty"),
        ("a//b", "empty segment"),
        (".", "\".\""),
        ("a/../b", "\"..\""),
        ("a\nb", "U+000A"),
        ("a\0", "U+0000"),
        ("😀", "U+1F600"),
        ("a/_c_1-lock-0000000001", "ticket"),
        (&wide, "200"),
        (&long, "1024"),
    ] {
        let errors = [
            client.mutex(name).unwrap_err(),
            client.reentrant_mutex(name).unwrap_err(),
            client.rwlock(name).unwrap_err(),
            client.semaphore(name, 2).unwrap_err(),
            client.election(name).unwrap_err(),
            client.lock_all(["good", name]).await.unwrap_err(),
            client.queue(name).await.unwrap_err(),
            client.is_current(name, 1).await.unwrap_err(),
            client.revoke(name, None).await.unwrap_err(),
            client.force_revoke(name, None).await.unwrap_err(),
        ];
        for error in errors {
            let text = error.to_string();
            assert_eq!(error.kind(), InvalidInput, "{name:?}");
            assert!(text.contains(reason) && !text.contains(char::is_control), "{name:?}: {text}");
        }
    }
}

async fn unused_names_do_not_pile_up(rig: &Rig) {
    if rig.service() == Some(Service::ZooKeeper) {
        // By default the server sweeps empty containers once a minute.
        rig.use_server(Cluster::builder(Service::ZooKeeper).flag("-Dznode.container.checkIntervalMs=100"));
    }
    let client = rig.client();
    let use_name = async |name: &str| ok(ok(client.mutex(name).unwrap().lock()).await.release()).await;
    use_name("first").await;
    let baseline = rig.stored_items().await;
    for customer in 0..50 {
        use_name(&format!("customers/{customer}/bill")).await;
        assert_eq!(ok(client.queue(&format!("never/{customer}"))).await, []);
    }
    eventually("the names to go", async || rig.stored_items().await <= baseline).await;
}
