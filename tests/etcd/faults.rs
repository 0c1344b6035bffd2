//! Faults that only etcd has: calls that overtake each other, compaction, a full database.

use fairlock::ErrorKind;
use serde_json::Value;

use super::*;
use crate::support::{Action, Cluster, LIMIT, Pick, Service, eventually, unique_root};

#[test]
#[ignore = "needs etcd"]
fn a_put_that_lands_late_makes_no_second_ticket() {
    let cluster = Cluster::start(Service::Etcd);
    let applied = || cluster.member(0).metric("etcd_server_proposals_applied_total");
    for after_release in [false, true] {
        let (root, proxy) = (unique_root(), cluster.member(0).proxy());
        let client = connect(&proxy.url(&root));
        let late = proxy.arm(Pick::next().containing("since_ms"), Action::HoldAndCut);
        let guard = Some(hold(&client, "a"));
        let guard =
            guard.and_then(
                |guard| if after_release { guard.release().map(|()| None).unwrap() } else { Some(guard) },
            );
        let before = applied();
        late.deliver();
        eventually("etcd to apply the late put", || applied() > before);
        let ids: Vec<_> = client.queue("a").unwrap().iter().map(|ticket| ticket.id().to_owned()).collect();
        assert_eq!(ids, Vec::from_iter(guard.as_ref().map(|guard| guard.id())));
        client.close().unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_put_whose_reply_is_lost_keeps_its_place_and_its_key_is_retired() {
    let (root, proxy) = (unique_root(), shared().member(0).proxy());
    let (client, other) = (connect(&proxy.url(&root)), connect(&shared().url(&root)));
    let lost = proxy.arm(Pick::next().containing("since_ms"), Action::LoseReplyAndRefuse);
    let (guard, mut behind) = std::thread::scope(|scope| {
        let locking = scope.spawn(|| hold(&client, "a"));
        lost.wait();
        let behind = enqueue(&other, "a");
        proxy.heal();
        (locking.join().unwrap(), behind)
    });
    assert_waiting(&mut behind);
    assert_eq!(other.queue("a").unwrap().len(), 2);
    let key = key_of(&root, "a", guard.id());
    guard.release().unwrap();
    granted(behind).release().unwrap();
    assert_ne!(key_of(&root, "a", hold(&client, "a").id()), key);
}

#[test]
#[ignore = "needs etcd"]
fn a_release_that_lands_late_spares_the_next_ticket_on_its_key() {
    let cluster = Cluster::start(Service::Etcd);
    let applied = || cluster.member(0).metric("etcd_server_proposals_applied_total");
    let proxy = cluster.member(0).proxy();
    let client = connect(&proxy.url("/r"));
    let first = hold(&client, "a");
    let key = key_of("/r", "a", first.id());
    await_watches(&cluster, 1);
    let late = proxy.arm(Pick::next().containing("released"), Action::HoldAndCut);
    first.release().unwrap();
    let second = hold(&client, "a");
    assert_eq!(key_of("/r", "a", second.id()), key);
    let before = applied();
    late.deliver();
    eventually("etcd to apply the late release", || applied() > before);
    second.release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_waiter_that_was_away_for_a_release_and_a_compaction_is_served() {
    let cluster = Cluster::start(Service::Etcd);
    let proxy = cluster.member(0).proxy();
    let direct = connect(&cluster.url("/r"));
    let holder = hold(&direct, "a");
    let waiter = enqueue(&connect(&proxy.url("/r")), "a");
    let id = waiter.id();
    await_watches(&cluster, 3);
    proxy.refuse();
    holder.release().unwrap();
    // The key that the waiter watches is back, as a later ticket.
    let mut later = enqueue(&direct, "a");
    let put: Value = serde_json::from_str(&cluster.etcdctl(&["put", "other", "1", "-w", "json"])).unwrap();
    cluster.etcdctl(&["compact", "--physical", &put["header"]["revision"].to_string()]);
    proxy.heal();
    let guard = granted(waiter);
    assert_eq!(guard.id(), id);
    assert_waiting(&mut later);
    guard.release().unwrap();
    granted(later).release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_deleted_waiter_fails_and_an_expired_one_joins_again() {
    let root = unique_root();
    let [first, second, third] = [(); 3].map(|()| connect(&shared().url(&root)));
    let holder = hold(&first, "a");
    let (mut deleted, mut expired) = (enqueue(&second, "a"), enqueue(&third, "a"));
    let old = expired.id();
    shared().etcdctl(&["del", &key_of(&root, "a", &deleted.id())]);
    shared().etcdctl(&["lease", "revoke", lease_of(&old)]);
    assert_eq!(deleted.wait_for(LIMIT).unwrap_err().kind(), ErrorKind::Revoked);
    eventually("a new ticket", || expired.id() != old);
    assert_waiting(&mut expired);
    holder.release().unwrap();
    assert_ne!(lease_of(granted(expired).id()), lease_of(&old));
}

#[test]
#[ignore = "needs etcd"]
fn an_earlier_release_on_the_same_key_is_no_proof_for_a_waiter_that_gives_up() {
    let root = unique_root();
    let [first, second, third] = [(); 3].map(|()| connect(&shared().url(&root)));
    let earlier = hold(&first, "a");
    let contended = enqueue(&second, "a");
    earlier.release().unwrap();
    granted(contended).release().unwrap();
    assert!(!keys(shared(), &format!("{root}/./released/")).is_empty());

    let holder = hold(&first, "a");
    let (quitter, mut last) = (enqueue(&second, "a"), enqueue(&third, "a"));
    drop(quitter);
    eventually("the waiter to leave", || first.queue("a").unwrap().len() == 2);
    assert_waiting(&mut last);
    holder.release().unwrap();
    granted(last).release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_full_database_is_named_and_still_lets_a_holder_release() {
    let cluster = Cluster::builder(Service::Etcd).flag("--quota-backend-bytes=200000").start();
    let client = connect(&cluster.url("/r"));
    let (holder, waiter) = (hold(&client, "a"), enqueue(&connect(&cluster.url("/r")), "a"));
    await_watches(&cluster, 3);
    let ballast = "x".repeat(100_000);
    eventually("the alarm", || {
        cluster.etcdctl_command().args(["put", "ballast", &ballast]).output().unwrap();
        cluster.etcdctl(&["alarm", "list"]).contains("NOSPACE")
    });
    let error = client.mutex("b").unwrap().lock().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("out of space"), "{error:?}");
    holder.release().unwrap();
    granted(waiter).release().unwrap();
    assert_eq!(keys(&cluster, "/r"), [""; 0]);
}

#[test]
#[ignore = "needs etcd"]
fn a_full_database_can_be_read_and_cleared_and_a_client_goes_on_once_there_is_space() {
    let cluster = Cluster::builder(Service::Etcd).flag("--quota-backend-bytes=200000").start();
    let holder = hold(&connect(&cluster.url("/r")), "a");
    let ballast = "x".repeat(100_000);
    eventually("the alarm", || {
        cluster.etcdctl_command().args(["put", "ballast", &ballast]).output().unwrap();
        cluster.etcdctl(&["alarm", "list"]).contains("NOSPACE")
    });
    let late = connect(&cluster.url("/r"));
    assert!(late.names().unwrap() == ["a"] && late.is_current("a", holder.fence()).unwrap());
    assert!(late.mutex("b").unwrap().lock().wait().unwrap_err().to_string().contains("out of space"));
    assert_eq!(late.force_revoke("a", None).unwrap().len(), 1);
    assert!(holder.lost_within(LIMIT).is_some());

    let deleted: serde_json::Value =
        serde_json::from_str(&cluster.etcdctl(&["del", "ballast", "-w", "json"])).unwrap();
    cluster.etcdctl(&["compact", "--physical", &deleted["header"]["revision"].to_string()]);
    cluster.etcdctl(&["defrag"]);
    cluster.etcdctl(&["alarm", "disarm"]);
    hold(&late, "b").release().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_holder_and_its_waiter_ride_out_a_restart() {
    let cluster = Cluster::builder(Service::Etcd).fsync(true).start();
    let clients = [(); 2].map(|()| connect_with_ttl(&cluster.url("/r"), LIMIT));
    let (holder, mut waiter) = (hold(&clients[0], "a"), enqueue(&clients[1], "a"));
    let (id, fence) = (waiter.id(), holder.fence());
    cluster.member(0).restart();
    cluster.wait_ready();
    await_watches(&cluster, 3);
    assert_waiting(&mut waiter);
    holder.release().unwrap();
    let guard = granted(waiter);
    assert!(guard.id() == id && guard.fence() > fence);
}
