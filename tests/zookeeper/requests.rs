//! What goes over the wire: the hand-off, and the heartbeats behind the lease.

use std::time::{Duration, Instant};

use zookeeper_client as zk;

use super::site::{self, Site};
use crate::expect::{eventually, ok, pause, waits, with_short_holds};
use crate::support::{Action, Pick, opcode};

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_hand_off_needs_no_request_from_any_waiter() {
    assert!(!with_short_holds(six_hand_offs_read).await);
}

async fn six_hand_offs_read() -> (Duration, bool) {
    let site = Site::shared().await;
    let proxy = site.cluster.member(0).proxy();
    let mutex = || site::client(&proxy.url(&site.root)).mutex("job").unwrap();
    let mut guard = ok(mutex().lock()).await;
    site.hold_is_noted("job").await;
    let mut tickets = Vec::new();
    for _ in 0..6 {
        tickets.push(ok(mutex().lock().enqueue()).await);
    }
    let watches = async || {
        let watched = site.cluster.member(0).four_letters("wchp").unwrap();
        let mut ours = false;
        let sessions = watched.lines().filter(|line| {
            ours = if line.starts_with('/') { line.starts_with(&site.root) } else { ours };
            ours && line.starts_with('\t')
        });
        sessions.count() == 1 + 3 * 6
    };
    eventually("each waiter to watch its ticket, the one ahead and its marker", watches).await;
    pause().await;

    let reads = [opcode::GET_CHILDREN, opcode::GET_DATA, opcode::REMOVE_WATCHES];
    let read = proxy.arm(Pick::next().opcodes(&reads), Action::LoseRequest);
    let mut longest_hold = Duration::ZERO;
    let mut held_since = Instant::now();
    for ticket in tickets {
        let hand_off = Instant::now();
        ok(guard.release()).await;
        longest_hold = longest_hold.max(held_since.elapsed());
        held_since = hand_off;
        guard = ok(ticket).await;
    }
    let has_read = read.fired();
    (longest_hold.max(held_since.elapsed()), has_read)
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn an_idle_session_heartbeats_without_writing_and_grants_after_a_second_write() {
    let site = Site::shared().await;
    site.create("job", b"", zk::CreateMode::Persistent).await;
    let proxy = site.cluster.member(0).proxy();
    let client = ok(site::builder(&proxy.url(&site.root)).ttl(Duration::from_secs(4)).connect()).await;
    let write = proxy.arm(Pick::next().opcodes(&[opcode::MULTI]), Action::LoseRequest);
    // Eleven beats make a TTL.
    eventually("more than a TTL of heartbeats", async || proxy.counters().requests > 12).await;
    assert!(!write.fired());
    proxy.disarm();

    let second = proxy.arm(Pick::next().opcodes(&[opcode::MULTI]), Action::Hold);
    let mut ticket = ok(client.mutex("job").unwrap().lock().enqueue()).await;
    eventually("a write to follow the create", async || second.fired()).await;
    waits(&mut ticket).await;
    second.deliver();
    let guard = ok(ticket).await;
    let write = proxy.arm(Pick::next().opcodes(&[opcode::MULTI]), Action::LoseReply);
    eventually("a holder to heartbeat with a write", async || write.fired()).await;
    ok(guard.release()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn the_search_for_a_lost_create_does_not_rest_on_sync() {
    const SYNC: i32 = 9;
    let site = Site::shared().await;
    site.create("job", b"", zk::CreateMode::Persistent).await;
    let proxy = site.cluster.member(0).proxy();
    let client = ok(site::builder(&proxy.url(&site.root)).connect()).await;
    let lost = proxy.arm(Pick::next().containing("-lock-"), Action::LoseReply);
    let sync = proxy.arm(Pick::next().opcodes(&[SYNC]), Action::Hold);
    let guard = ok(client.mutex("job").unwrap().lock()).await;
    assert!(lost.fired() && !sync.fired());
    assert_eq!(site.children("job").await, [guard.id()]);
}
