//! A reconnect negotiates the session's timeout again.

use std::time::Duration;

use crate::expect::{eventually, ok, soon, waits};
use crate::site::{self, Site, assert_mentions};
use crate::support::{Cluster, Service};

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_lowered_timeout_ends_the_hold_before_the_lock_passes() {
    let cluster = Cluster::builder(Service::ZooKeeper).fsync(true).start();
    let (member, url) = (cluster.member(0), cluster.url("/locks"));
    let (holder, idle) = (site::client(&url), ok(site::builder(&url).connect()).await);
    let guard = ok(holder.mutex("job").unwrap().lock()).await;

    let config = member.directory().join("zoo.cfg");
    let lowered = std::fs::read_to_string(&config).unwrap() + "\nmaxSessionTimeout=4000\n";
    std::fs::write(&config, lowered).unwrap();
    member.restart();
    assert_mentions(&soon(guard.lost()).await, "now grants a timeout of 4s");
    assert!(site::log().contains("ending the session: the ZooKeeper member"));

    drop((guard, holder));
    let mut next = ok(site::client(&url).mutex("job").unwrap().lock().enqueue()).await;
    waits(&mut next).await;
    ok(ok(next).await.release()).await;

    // With its old session, this hold would go on for minutes.
    let guard = ok(idle.mutex("job").unwrap().lock()).await;
    member.freeze();
    soon(guard.lost()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_silent_member_does_not_cost_a_holder_its_lease_after_a_reconnect() {
    let site = Site::shared().await;
    let [live, silent] = [(); 2].map(|()| site.cluster.member(0).proxy());
    silent.refuse();
    let url = Service::ZooKeeper.url([live.address(), silent.address()], &site.root);
    let client = ok(site::builder(&url).ttl(Duration::from_secs(8)).connect()).await;
    let guard = ok(client.mutex("job").unwrap().lock()).await;
    silent.heal();
    silent.swallow();

    let before = live.counters();
    live.cut();
    eventually("a TTL of heartbeats", async || live.counters().requests > before.requests + 20).await;
    assert_eq!(live.counters().connections, before.connections + 1);
    assert_eq!(live.open_connections(), 1);
    ok(guard.release()).await;
}
