//! The key that names the end of a queue spares a listing, and nothing that happens to it lets anyone past.

use super::*;
use crate::support::unique_root;

fn tail_key(root: &str) -> String {
    format!("{root}/a././last")
}

#[test]
#[ignore = "needs etcd"]
fn it_names_the_latest_ticket_and_goes_with_that_or_any_that_is_no_older() {
    let root = unique_root();
    let client = connect(&shared().url(&root));
    let tail = || shared().etcdctl(&["get", &tail_key(&root), "--print-value-only"]).trim_end().to_owned();
    let first = hold(&client, "a");
    assert_eq!(tail(), "");
    let [second, third] = [(); 2].map(|()| enqueue(&client, "a"));
    assert_eq!(tail(), key_of(&root, "a", &third.id()));
    assert_eq!(client.names().unwrap(), ["a"]);
    first.release().unwrap();
    granted(second).release().unwrap();
    assert_eq!(tail(), "");
    let [_fourth, fifth] = [(); 2].map(|()| enqueue(&client, "a"));
    assert_eq!(tail(), key_of(&root, "a", &fifth.id()));
    drop(fifth);
    eventually("the tail to go with a waiter that gave up", || tail().is_empty());
}

#[test]
#[ignore = "needs etcd"]
fn joining_a_long_queue_reads_only_its_end() {
    let (root, proxy) = (unique_root(), shared().member(0).proxy());
    let crowd = connect(&shared().url(&root));
    let _ahead: Vec<_> = (0..200).map(|_| enqueue(&crowd, "a")).collect();
    let client = connect_with_ttl(&proxy.url(&root), 10 * LIMIT);
    let before = proxy.counters().bytes_to_client;
    assert_waiting(&mut enqueue(&client, "a"));
    let bytes = proxy.counters().bytes_to_client - before;
    assert!(bytes < 200 * "fairlock-0123456789abcdef".len() as u64, "{bytes}");
}

/// Ends the hold, and that of the first waiter, which leaves a receipt. The last must still wait for the
/// ticket between them, which `middle` makes and later removes.
fn waits_for_the_middle<R: FnOnce()>(middle: impl FnOnce(&str) -> R) {
    let root = unique_root();
    let [one, two, three] = [(); 3].map(|()| connect(&shared().url(&root)));
    let (holder, next) = (hold(&one, "a"), enqueue(&two, "a"));
    let remove = middle(&root);
    let mut last = enqueue(&three, "a");
    holder.release().unwrap();
    granted(next).release().unwrap();
    assert_waiting(&mut last);
    remove();
    granted(last).release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_foreign_ticket_behind_the_tail_is_waited_for_on_either_side_of_our_keys() {
    for leaf in ["694d9b5586a3c204", "fairlock", "fairlock.", "ff4d9b5586a3c204"] {
        waits_for_the_middle(|root| {
            let key = format!("{root}/a/{leaf}");
            shared().etcdctl(&["put", &key, ""]);
            move || drop(shared().etcdctl(&["del", &key]))
        });
    }
}

#[test]
#[ignore = "needs etcd"]
fn another_prefix_and_name_for_the_same_keys_share_the_tail() {
    waits_for_the_middle(|root| {
        let ticket = enqueue(&connect(&shared().url("")), &format!("{root}/a"));
        move || granted(ticket).release().unwrap()
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_tail_that_names_a_removed_ticket_only_costs_a_listing() {
    let proxy = shared().member(0).proxy();
    waits_for_the_middle(|root| {
        let client = connect(&shared().url(root));
        let (ticket, removed) =
            (enqueue(&client, "a"), enqueue(&connect_with_ttl(&proxy.url(root), LIMIT), "a"));
        // Its owner would take the tail away.
        proxy.refuse();
        client.force_revoke("a", Some(&removed.id())).unwrap();
        assert_eq!(keys(shared(), &tail_key(root)).len(), 1);
        move || granted(ticket).release().unwrap()
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_tail_whose_maker_has_died_goes_with_the_next_ticket() {
    let root = unique_root();
    let proxy = shared().member(0).proxy();
    let [client, maker] = [shared().url(&root), proxy.url(&root)].map(|url| connect(&url));
    let (first, dead) = (hold(&client, "a"), enqueue(&maker, "a"));
    let [next, _last] = [(); 2].map(|()| enqueue(&client, "a"));
    // Or it would join again, and make a new tail.
    proxy.refuse();
    shared().etcdctl(&["lease", "revoke", lease_of(&dead.id())]);
    first.release().unwrap();
    granted(next).release().unwrap();
    assert_eq!(keys(shared(), &tail_key(&root)), [""; 0]);
}

#[test]
#[ignore = "needs etcd"]
fn a_tail_that_is_deleted_or_overwritten_only_costs_a_listing() {
    for harm in ["delete", "rewind", "garble"] {
        waits_for_the_middle(|root| {
            let (client, tail) = (connect(&shared().url(root)), tail_key(root));
            let earlier = shared().etcdctl(&["get", &tail, "--print-value-only"]);
            let ticket = enqueue(&client, "a");
            match harm {
                "delete" => drop(shared().etcdctl(&["del", &tail])),
                "rewind" => drop(shared().etcdctl(&["put", &tail, earlier.trim_end()])),
                _ => drop(shared().etcdctl(&["put", &tail, "nonsense"])),
            }
            move || granted(ticket).release().unwrap()
        });
    }
}
