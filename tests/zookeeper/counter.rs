//! A lock whose sequence counter is about to stick at 2^31-1.

use std::sync::LazyLock;

use fairlock::ErrorKind;
use futures_util::future::join_all;
use zookeeper_client as zk;

use super::peer;
use super::site::{Site, assert_mentions};
use crate::expect::{Section, eventually, fails, ok, soon, waits};
use crate::support::{Cluster, Service};

/// A site whose lock `job` will next give out `number`.
async fn worn(number: i32) -> Site<'static> {
    static SERVER: LazyLock<Cluster> = LazyLock::new(|| {
        Cluster::builder(Service::ZooKeeper).classpath(peer::classes()).main_class("WornServer").start()
    });
    let site = Site::on(&SERVER).await;
    site.create("job", b"", zk::CreateMode::Persistent).await;
    let (request, order) = (format!("/wind-{}", &site.root[1..]), format!("{number} {}", site.path("job")));
    let options = zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all());
    site.plain.create(&request, order.as_bytes(), &options).await.unwrap();
    let wound = async || site.plain.check_stat(&site.path("job")).await.unwrap().unwrap().cversion != 0;
    eventually("the counter to be wound", wound).await;
    site
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn the_last_numbers_are_served_in_order_and_the_lock_recovers_once_empty() {
    let site = worn(i32::MAX - 2).await;
    let mutex = || site.client("").mutex("job").unwrap();
    let first = ok(mutex().lock()).await;
    let mut second = ok(mutex().lock().enqueue()).await;
    assert_eq!((first.sequence(), second.sequence()), (2147483645, 2147483646));

    for error in join_all((0..4).map(|_| fails(ErrorKind::Io, mutex().lock()))).await {
        assert_mentions(&error, "sequence counter");
    }
    assert_eq!(site.children("job").await.len(), 2);
    waits(&mut second).await;
    ok(first.release()).await;
    let second = ok(second).await;
    let fence = second.fence();
    ok(second.release()).await;

    let next = ok(mutex().lock()).await;
    assert!(next.sequence() < 10 && next.fence() > fence, "{next:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn contenders_never_overlap_across_the_end_of_the_counter() {
    let site = worn(i32::MAX - 20).await;
    let (section, fences) = (Section::default(), std::sync::Mutex::new(Vec::new()));
    // Tasks of one client send their creates together, which is what makes negative numbers.
    let clients = [site.client(""), site.client("")];
    let contend = async |index: usize| {
        for _ in 0..10 {
            let guard = loop {
                match soon(clients[index % 2].mutex("job").unwrap().lock()).await {
                    Ok(guard) => break guard,
                    Err(error) => assert_mentions(&error, "sequence counter"),
                }
                tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..100))).await;
            };
            section.visit().await;
            fences.lock().unwrap().push(guard.fence());
        }
    };
    soon(join_all((0..6).map(contend))).await;
    assert!(fences.lock().unwrap().is_sorted_by(|a, b| a < b));
    assert!(ok(clients[0].mutex("job").unwrap().lock()).await.sequence() < 1000);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_nested_lock_that_keeps_the_counter_stuck_is_named() {
    let site = worn(i32::MAX).await;
    let client = site.client("");
    let _nested = ok(client.mutex("job/nested").unwrap().lock()).await;
    assert_mentions(&fails(ErrorKind::Io, client.mutex("job").unwrap().lock()).await, "nested locks");
    assert_eq!(site.children("job").await, ["nested"]);
}
