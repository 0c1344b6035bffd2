//! Silence and reconnects, each of which negotiates the session's timeout again.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use zookeeper_client::CreateMode::EphemeralSequential;

use super::site::{self, Site, assert_mentions};
use crate::expect::{eventually, ok, soon, waits};
use crate::support::log::warnings;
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
    eventually("the warning", async || warnings().contains("ending the session: the ZooKeeper member")).await;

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
    // One to resume, and one to learn the tick. The first connection may have lasted long enough for that too.
    assert!((2..=3).contains(&(live.counters().connections - before.connections)));
    eventually("one connection", async || live.open_connections() == 1).await;
    ok(guard.release()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_session_with_no_ticket_is_kept_after_a_disconnect() {
    let site = Site::shared().await;
    let proxy = site.cluster.member(0).proxy();
    let mutex = site::client(&proxy.url(&site.root)).mutex("job").unwrap();
    let session = async || {
        let guard = ok(mutex.lock()).await;
        let stat = site.plain.check_stat(&site.path(&format!("job/{}", guard.id()))).await.unwrap();
        ok(guard.release()).await;
        stat.unwrap().ephemeral_owner
    };
    let first = session().await;
    assert_eq!(session().await, first);
    proxy.cut();
    assert_eq!(session().await, first);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_long_reply_on_a_slow_link_is_not_taken_for_silence() {
    let site = Site::shared().await;
    site.create("job/lock-", &[b'x'; 60_000], EphemeralSequential).await;
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Service::ZooKeeper.url([relay.local_addr().unwrap()], &site.root);
    let server = site.cluster.member(0).address();
    std::thread::spawn(move || {
        for client in relay.incoming().flatten() {
            std::thread::spawn(move || trickle(&client, &TcpStream::connect(server).unwrap()));
        }
    });
    // The ticket's data takes three seconds, and this client allows one of silence.
    let client = site::builder(&url).ttl(Duration::from_secs(11)).build().unwrap();
    assert_eq!(ok(client.queue("job")).await.len(), 1);
}

/// Carries the replies at 20 kB a second.
fn trickle(mut client: &TcpStream, mut server: &TcpStream) {
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut client, &mut server));
        let mut part = [0; 200];
        while let Ok(length @ 1..) = server.read(&mut part)
            && client.write_all(&part[..length]).is_ok()
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
}
