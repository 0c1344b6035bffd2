//! Requests that serve several tickets or watches at once miss nothing that single ones would show.

use fairlock::ErrorKind::{Denied, Lost, Revoked};
use fairlock::{Client, Guard, Mutex, Ticket};
use futures_util::future::{join, join_all};
use zookeeper_client as zk;

use super::site::{self, Site};
use crate::expect::{eventually, fails, ok, waits};
use crate::support::{Action, Fault, Pick, Proxy, opcode};

/// The lock `job`, held by someone else, and a client that reaches it through a proxy.
struct Scene {
    site: Site<'static>,
    proxy: Proxy,
    client: Client,
    mutex: Mutex,
}

impl Scene {
    async fn new() -> (Self, Guard) {
        let site = Site::shared().await;
        site.create("job", b"", zk::CreateMode::Persistent).await;
        let proxy = site.cluster.member(0).proxy();
        let client = ok(site::builder(&proxy.url(&site.root)).connect()).await;
        let (mutex, holder) =
            (client.mutex("job").unwrap(), ok(site.observer.mutex("job").unwrap().lock()).await);
        (Self { site, proxy, client, mutex }, holder)
    }

    async fn enqueue(&self, count: usize) -> Vec<Ticket> {
        join_all((0..count).map(|place| ok(self.mutex.lock().label(format!("place-{place}.")).enqueue())))
            .await
    }

    fn hold(&self, opcode: i32, text: &str) -> Fault {
        self.proxy.arm(Pick::next().opcodes(&[opcode]).containing(text), Action::Hold)
    }

    /// Has the client wait its turn once, and gives the lock back to someone else.
    async fn make_regular(&self, holder: Guard) -> Guard {
        let read = self.hold(opcode::GET_DATA, holder.id());
        let mut ticket = ok(self.mutex.enqueue()).await;
        fired(&read).await.deliver();
        // The answer to this comes behind that of the read.
        ok(self.client.queue("job")).await;
        waits(&mut ticket).await;
        ok(holder.release()).await;
        ok(ok(ticket).await.release()).await;
        ok(self.site.observer.mutex("job").unwrap().lock()).await
    }
}

async fn fired(fault: &Fault) -> &Fault {
    eventually("the request to be caught", async || fault.fired()).await;
    fault
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_batch_of_watches_shows_a_revocation_between_its_tickets_and_a_removal() {
    let (scene, holder) = Scene::new().await;
    // The first batch queues behind all the creates, so the last four tickets share the second.
    let [fifth, seventh] = ["place-4.", "place-6."].map(|label| scene.hold(opcode::CREATE2, label));
    let meddle = async {
        fired(&seventh).await;
        scene.site.queue_reaches("job", 5).await;
        fifth.deliver();
        scene.site.queue_reaches("job", 7).await;
        let queue = ok(scene.site.observer.queue("job")).await;
        ok(scene.site.observer.force_revoke("job", Some(queue[5].id()))).await;
        ok(scene.site.observer.revoke("job", Some(queue[6].id()))).await;
        seventh.deliver();
    };
    let (mut tickets, ()) = join(scene.enqueue(8), meddle).await;
    for ticket in tickets.drain(4..6) {
        fails(Revoked, ticket).await;
    }
    ok(holder.release()).await;
    for ticket in tickets {
        ok(ok(ticket).await.release()).await;
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_batch_of_deletes_that_fails_or_is_lost_tells_each_ticket_its_own_fate() {
    for loses_reply in [false, true] {
        let (scene, holder) = Scene::new().await;
        ok(holder.release()).await;
        let lock = scene.client.rwlock("job").unwrap();
        let guards = join_all((0..8).map(|_| ok(lock.read()))).await;
        let (first, victim) = (scene.hold(opcode::MULTI, guards[0].id()), guards[5].id().to_owned());
        let second = Pick::next().opcodes(&[opcode::MULTI]).containing(guards[7].id());
        let lost = loses_reply.then(|| scene.proxy.arm(second, Action::LoseReply));
        let mut guards = guards.into_iter();
        let early = tokio::spawn(guards.next().unwrap().release());
        fired(&first).await;
        let meddle = async {
            if !loses_reply {
                ok(scene.site.observer.force_revoke("job", Some(&victim))).await;
            }
            first.deliver();
        };
        let (released, ()) = join(join_all(guards.map(Guard::release)), meddle).await;
        ok(async { early.await.unwrap() }).await;
        let failed: Vec<_> =
            (1..).zip(released).filter_map(|(at, it)| Some((at, it.err()?.kind()))).collect();
        assert_eq!(failed, if loses_reply { vec![] } else { vec![(5, Lost)] });
        assert!(lost.is_none_or(|lost| lost.fired()) && scene.site.children("job").await.is_empty());
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn an_outsider_is_not_let_in_ahead_of_deletes_that_wait_for_their_batch() {
    let (scene, holder) = Scene::new().await;
    let mut tickets = scene.enqueue(5).await;
    let mut outsider = ok(scene.site.client("").mutex("job").unwrap().enqueue()).await;
    ok(holder.release()).await;
    // Once this has its turn, every ticket is watched and has been listed.
    ok(ok(tickets.remove(0)).await.release()).await;
    ok(scene.client.queue("job")).await;
    let [first, second] = [0, 1].map(|place| scene.hold(opcode::MULTI, &tickets[place].id()));
    for ticket in tickets {
        drop(ok(ticket).await);
        fired(&first).await;
    }
    waits(&mut outsider).await;
    first.deliver();
    fired(&second).await;
    waits(&mut outsider).await;
    second.deliver();
    let guard = ok(outsider).await;
    assert_eq!(scene.site.children("job").await, [guard.id()]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_regular_sets_its_watches_in_one_request_and_misses_nothing_before_it() {
    for is_removed in [false, true] {
        let (scene, holder) = Scene::new().await;
        let holder = scene.make_regular(holder).await;
        let watches = scene.hold(opcode::SET_WATCHES, &format!("released-{}", holder.id()));
        let waiter = tokio::spawn(scene.mutex.lock().into_future());
        fired(&watches).await;
        if is_removed {
            let queue = ok(scene.site.observer.queue("job")).await;
            ok(scene.site.observer.force_revoke("job", Some(queue[1].id()))).await;
        }
        ok(holder.release()).await;
        watches.deliver();
        let waiter = async { waiter.await.unwrap() };
        if is_removed { drop(fails(Revoked, waiter).await) } else { drop(ok(waiter).await) }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_regular_is_woken_with_no_second_listing() {
    let (scene, holder) = Scene::new().await;
    let holder = scene.make_regular(holder).await;
    scene.site.hold_is_noted("job").await;
    let (before, mut ticket) = (scene.proxy.counters(), ok(scene.mutex.enqueue()).await);
    waits(&mut ticket).await;
    ok(holder.release()).await;
    let (_guard, after) = (ok(ticket).await, scene.proxy.counters());
    assert_eq!((after.listings - before.listings, after.bulk_watches - before.bulk_watches), (1, 1));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_regular_is_still_denied_behind_a_ticket_that_it_may_not_read() {
    let (scene, holder) = Scene::new().await;
    let holder = scene.make_regular(holder).await;
    let unreadable = [zk::Acl::new_const(zk::Permission::DELETE, "world", "anyone")];
    scene
        .site
        .plain
        .set_acl(&scene.site.path(&format!("job/{}", holder.id())), &unreadable, None)
        .await
        .unwrap();
    fails(Denied, scene.mutex.lock()).await;
}
