//! One queue with real Curator and kazoo clients.

use fairlock::{Client, ErrorKind, Guard, Mode};
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use zookeeper_client::CreateMode;

use super::peer::Peer;
use super::site::Site;
use crate::expect::{eventually, fails, ok, pause, soon, waits};
use crate::support;

/// One place in a mixed queue: a ticket of ours, or the peer's kind of lock.
#[derive(Clone, Copy)]
enum Who {
    We(Mode),
    They(&'static str),
}

use Who::{They, We};

const WRITER: Who = We(Mode::Exclusive);
const READER: Who = We(Mode::Shared);
const SLOT: Who = We(Mode::Slots(2));

fn acquire(client: Client, mode: Mode) -> JoinHandle<(Guard, Client)> {
    let request = match mode {
        Mode::Shared => client.rwlock("job").unwrap().read(),
        Mode::Slots(limit) => client.semaphore("job", limit).unwrap().acquire(),
        _ => client.mutex("job").unwrap().lock(),
    };
    tokio::spawn(async move { (request.await.unwrap(), client) })
}

/// Queues everyone in the order given. Then each group must hold, together and with nobody later.
async fn serves_in_order(site: &Site<'_>, peer: &Peer, options: &str, groups: &[&[Who]]) {
    let (everyone, mut ours) = (groups.concat(), Vec::new());
    for (place, who) in everyone.iter().enumerate() {
        ours.push(match who {
            We(mode) => Some(acquire(site.client(options), *mode)),
            They(kind) => {
                peer.order(&format!("p{place} acquire {kind} {}", site.path("job")));
                None
            }
        });
        site.queue_reaches("job", place + 1).await;
    }
    let mode = |who: &Who| match *who {
        We(mode) => mode,
        They("read") => Mode::Shared,
        They(_) => Mode::Exclusive,
    };
    let mut next = 0;
    for group in groups {
        let (places, mut guards) = (next..next + group.len(), Vec::new());
        next = places.end;
        for place in places.clone() {
            guards.push(match ours[place].take() {
                Some(task) => Some(soon(task).await.unwrap()),
                None => {
                    peer.says(&format!("p{place} acquire")).await;
                    None
                }
            });
        }
        let shown = ok(site.observer.queue("job")).await;
        let expected =
            everyone[places.start..].iter().enumerate().map(|(at, who)| (mode(who), at < group.len()));
        assert!(shown.iter().map(|ticket| (ticket.mode(), ticket.is_holding())).eq(expected), "{shown:#?}");
        // The later holder leaves first, so nobody gets in merely because its predecessor has gone.
        for (place, guard) in places.zip(guards).rev() {
            pause().await;
            for (later, task) in ours.iter().enumerate().skip(next) {
                let holds =
                    task.as_ref().map_or(peer.has_said(&format!("p{later} acquire")), |t| t.is_finished());
                assert!(!holds, "{later} holds beside {place}");
            }
            match guard {
                Some((guard, _client)) => ok(guard.release()).await,
                None => peer.does(&format!("p{place} release")).await,
            }
        }
    }
    assert_eq!(site.children("job").await, [""; 0]);
}

/// Two of ours and two of theirs add to one number at full speed.
async fn loses_no_count(site: &Site<'_>, peer: &Peer, options: &str, kind: &str) {
    const TIMES: usize = 40;
    let directory = support::scratch_dir();
    let file = directory.path().join("count");
    std::fs::write(&file, "0").unwrap();
    let start = ok(site.client(options).mutex("count").unwrap().lock()).await;
    for name in ["a", "b"] {
        peer.order(&format!("{name} count {kind} {} {} {TIMES}", site.path("count"), file.display()));
    }
    site.queue_reaches("count", 3).await;
    drop(start);
    let read = || std::fs::read_to_string(&file).unwrap().parse::<usize>().unwrap();
    let count = async |client: Client| {
        for _ in 0..TIMES {
            let _guard = ok(client.mutex("count").unwrap().lock()).await;
            let seen = read();
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            std::fs::write(&file, (seen + 1).to_string()).unwrap();
        }
    };
    join_all([count(site.client(options)), count(site.client(options))]).await;
    peer.says("a count").await;
    peer.says("b count").await;
    assert_eq!(read(), 4 * TIMES);
}

fn warnings_about(name: &str) -> Vec<String> {
    let about = |line: &&str| line.contains("cannot see our tickets") && line.contains(&format!("{name:?}"));
    support::log::warnings().lines().filter(about).map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Curator"]
async fn curators_mutex_shares_a_queue() {
    let site = Site::shared().await;
    let (peer, theirs) = (Peer::curator(site.cluster), They("mutex"));
    let groups: &[&[Who]] = &[
        &[WRITER],
        &[theirs],
        &[WRITER],
        &[WRITER],
        &[theirs],
        &[READER, READER],
        &[theirs],
        &[SLOT, SLOT],
        &[theirs],
    ];
    serves_in_order(&site, &peer, "", groups).await;
    loses_no_count(&site, &peer, "", "mutex").await;
    assert_eq!(warnings_about("count"), [""; 0]);
}

const READERS_AND_WRITERS: &[&[Who]] = &[
    &[They("write")],
    &[READER, They("read"), READER],
    &[They("write")],
    &[WRITER],
    &[They("read"), They("read")],
    &[WRITER],
    &[They("write")],
    &[SLOT, SLOT],
    &[They("write")],
    &[SLOT],
    &[They("read")],
];

#[tokio::test]
#[ignore = "needs ZooKeeper and Curator"]
async fn curators_read_write_lock_shares_a_queue() {
    let site = Site::shared().await;
    let peer = Peer::curator(site.cluster);
    serves_in_order(&site, &peer, "?dialect=curator-rw", READERS_AND_WRITERS).await;
    loses_no_count(&site, &peer, "?dialect=curator-rw", "write").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and kazoo"]
async fn kazoos_lock_shares_a_queue() {
    let site = Site::shared().await;
    let (peer, theirs) = (Peer::kazoo(site.cluster), They("mutex"));
    let groups: &[&[Who]] =
        &[&[theirs], &[WRITER], &[WRITER], &[theirs], &[SLOT, SLOT], &[theirs], &[WRITER]];
    serves_in_order(&site, &peer, "?dialect=kazoo", groups).await;
    loses_no_count(&site, &peer, "?dialect=kazoo", "mutex").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and kazoo"]
async fn kazoos_read_and_write_locks_share_a_queue() {
    let site = Site::shared().await;
    let peer = Peer::kazoo(site.cluster);
    serves_in_order(&site, &peer, "?dialect=kazoo", READERS_AND_WRITERS).await;
    loses_no_count(&site, &peer, "?dialect=kazoo", "write").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Curator"]
async fn curators_downgrade_lets_readers_in_and_keeps_writers_out() {
    let site = Site::shared().await;
    let peer = Peer::curator(site.cluster);
    peer.does(&format!("p acquire write {}", site.path("job"))).await;
    let mut reader = acquire(site.client("?dialect=curator-rw"), Mode::Shared);
    site.queue_reaches("job", 2).await;
    waits(&mut reader).await;

    peer.does("p downgrade").await;
    let mut writer = acquire(site.client("?dialect=curator-rw"), Mode::Exclusive);
    site.queue_reaches("job", 3).await;
    ok(soon(reader).await.unwrap().0.release()).await;
    waits(&mut writer).await;
    let shown = ok(site.observer.queue("job")).await;
    let shown: Vec<_> = shown.iter().map(|ticket| (ticket.mode(), ticket.is_holding())).collect();
    assert_eq!(shown, [(Mode::Shared, true), (Mode::Exclusive, false)]);
    peer.does("p release").await;
    drop(soon(writer).await.unwrap());
}

/// Debian's Curator puts the reader at the back, where even its own writers pass it. So this writes the
/// nodes as later versions do.
#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_downgrade_under_the_writers_number_keeps_a_waiting_writer_out() {
    let site = Site::shared().await;
    let written = site.create("job/_c_0f8fad5b-__WRIT__", b"", CreateMode::EphemeralSequential).await;
    let mut reader = acquire(site.client("?dialect=curator-rw"), Mode::Shared);
    site.queue_reaches("job", 2).await;
    let mut writer = acquire(site.client("?dialect=curator-rw"), Mode::Exclusive);
    site.queue_reaches("job", 3).await;

    let twin = format!("job/{}", written.replace("0f8fad5b-__WRIT__", "7c9e6679-__READ__"));
    site.create(&twin, b"", CreateMode::Ephemeral).await;
    let shown = ok(site.observer.queue("job")).await;
    assert!(shown.iter().map(|ticket| ticket.is_holding()).eq([true, true, false, false]), "{shown:#?}");
    waits(&mut reader).await;
    site.plain.delete(&site.path(&format!("job/{written}")), None).await.unwrap();
    ok(soon(reader).await.unwrap().0.release()).await;
    waits(&mut writer).await;
    site.plain.delete(&site.path(&twin), None).await.unwrap();
    drop(soon(writer).await.unwrap());
}

/// In a long queue a waiter does not list it again for every ticket that goes.
#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_downgrade_is_seen_at_the_front_of_a_long_queue() {
    let site = Site::shared().await;
    let written = site.create("job/_c_0f8fad5b-__WRIT__", b"", CreateMode::EphemeralSequential).await;
    let between = ok(site.client("?dialect=curator-rw").mutex("job").unwrap().enqueue()).await;
    let mutex = site.client("?dialect=curator-rw").mutex("job").unwrap();
    let leader = ok(mutex.enqueue()).await;
    let mut tickets = futures_util::future::join_all((0..500).map(|_| ok(mutex.enqueue()))).await;
    tickets.sort_by_key(fairlock::Ticket::sequence);
    let mut writer = tickets.remove(0);
    // With nobody to follow, it lists the queue.
    drop(leader);
    site.queue_reaches("job", 502).await;
    waits(&mut writer).await;

    let twin = format!("job/{}", written.replace("0f8fad5b-__WRIT__", "7c9e6679-__READ__"));
    site.create(&twin, b"", CreateMode::Ephemeral).await;
    site.plain.delete(&site.path(&format!("job/{written}")), None).await.unwrap();
    drop(between);
    site.queue_reaches("job", 501).await;
    waits(&mut writer).await;
    site.plain.delete(&site.path(&twin), None).await.unwrap();
    drop(ok(writer).await);
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Curator"]
async fn revocation_reaches_curator_and_comes_from_it() {
    let site = Site::shared().await;
    let (peer, client) = (Peer::curator(site.cluster), site.client(""));
    let guard = ok(client.mutex("job").unwrap().lock()).await;
    peer.order(&format!("p acquire mutex {}", site.path("job")));
    site.queue_reaches("job", 2).await;
    waits(guard.revoked()).await;
    peer.does(&format!("q revoke {}/{}", site.path("job"), guard.id())).await;
    soon(guard.revoked()).await;
    pause().await;
    assert!(!guard.is_lost() && !peer.has_said("p acquire"), "a revocation only asks");
    ok(guard.release()).await;

    peer.says("p acquire").await;
    assert!(!peer.has_said("p revoked"));
    assert_eq!(ok(client.revoke("job", None)).await.len(), 1);
    peer.says("p revoked").await;
    fails(ErrorKind::Busy, client.mutex("job").unwrap().try_lock()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper, Curator and kazoo"]
async fn a_client_that_cannot_see_us_is_waited_for_and_warned_of_once() {
    let site = Site::shared().await;
    let (curator, kazoo) = (Peer::curator(site.cluster), Peer::kazoo(site.cluster));
    for (name, peer, kind, options, remedy) in [
        ("blind-kazoo", &kazoo, "mutex", "", "use ?dialect=kazoo"),
        ("blind-rw", &curator, "write", "", "use ?dialect=curator-rw"),
        ("blind-mutex", &curator, "mutex", "?dialect=kazoo", "use ?dialect=curator,"),
    ] {
        peer.does(&format!("{name} acquire {kind} {}", site.path(name))).await;
        let mutex = site.client(options).mutex(name).unwrap();
        fails(ErrorKind::Busy, mutex.try_lock()).await;
        let mut waiter = Box::pin(mutex.lock().into_future());
        waits(&mut waiter).await;
        peer.does(&format!("{name} release")).await;
        drop(ok(waiter).await);
        eventually("the warning", async || !warnings_about(name).is_empty()).await;
        let warnings = warnings_about(name);
        assert!(matches!(&*warnings, [only] if only.contains(remedy)), "{warnings:#?}");
    }
    kazoo.does(&format!("tagged acquire mutex {}", site.path("job"))).await;
    let shown = ok(site.observer.queue("job")).await;
    assert_eq!(shown[0].label(), Some("tagged"));
    assert!(shown[0].since().is_some() && shown[0].fence().is_some());
}

#[tokio::test]
#[ignore = "needs ZooKeeper, Curator and kazoo"]
async fn curator_and_kazoo_wait_behind_a_reservation() {
    let site = Site::shared().await;
    for (peer, options) in [(Peer::curator(site.cluster), ""), (Peer::kazoo(site.cluster), "?dialect=kazoo")]
    {
        let maker = site.client(options);
        let holder = ok(maker.mutex("job").unwrap().lock()).await;
        let reserving = tokio::spawn(ok(maker.mutex("job").unwrap().lock().label("sale").reserve()));
        site.queue_reaches("job", 2).await;
        peer.order(&format!("early acquire mutex {}", site.path("job")));
        site.queue_reaches("job", 3).await;
        drop(holder);
        let reservation = reserving.await.unwrap();
        ok(maker.close()).await;
        peer.order(&format!("late acquire mutex {}", site.path("job")));
        site.queue_reaches("job", 3).await;
        pause().await;
        assert!(!peer.has_said("early acquire") && !peer.has_said("late acquire"));
        ok(site.observer.lift("job", reservation.id())).await;
        for name in ["early", "late"] {
            peer.says(&format!("{name} acquire")).await;
            peer.does(&format!("{name} release")).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Curator"]
async fn a_reservation_that_curator_has_written_over_can_still_be_lifted() {
    let site = Site::shared().await;
    let reservation = ok(site.client("").mutex("job").unwrap().lock().label("sale").reserve()).await;
    Peer::curator(site.cluster).does(&format!("p revoke {}/{}", site.path("job"), reservation.id())).await;
    let shown = ok(site.observer.queue("job")).await.remove(0);
    assert!(shown.is_reserved() && shown.is_revoked());
    assert!(ok(site.observer.lift("job", reservation.id())).await);
}
