//! Candidates lead in order of arrival, and observers follow.

use fairlock::ErrorKind::{Busy, Closed};
use fairlock::Observer;
use futures_util::FutureExt;

use super::rig::{Rig, SHORT_TTL, fails, ok, soon, waits};

cases! { everywhere:
    candidates_lead_in_order,
    an_observer_sees_each_change_once,
    an_observer_ends_with_its_client,
}

cases! { on_services: an_observer_outlives_its_session }

async fn next_value(observer: &mut Observer) -> Option<String> {
    let leader = soon(observer.next()).await.expect("the observer ended").unwrap();
    leader.map(|leader| leader.label().unwrap().to_owned())
}

async fn candidates_lead_in_order(rig: &Rig) {
    let [a, b, c] = [(); 3].map(|()| rig.client().election("job").unwrap());
    assert_eq!(ok(c.leader()).await, None);
    let first = ok(a.try_campaign("a")).await;
    let mut second = tokio::spawn(ok(b.campaign("b")));
    rig.queue_reaches("job", 2).await;
    fails(Busy, c.try_campaign("c")).await;
    waits(&mut second).await;
    let leader = ok(c.leader()).await.unwrap();
    assert_eq!((leader.label(), leader.fence()), (Some("a"), Some(first.fence())));
    ok(first.resign()).await;
    let second = second.await.unwrap();
    assert_eq!(ok(c.leader()).await.unwrap().label(), Some("b"));
    ok(second.resign()).await;
    assert_eq!(ok(c.leader()).await, None);
}

async fn an_observer_sees_each_change_once(rig: &Rig) {
    let election = rig.client().election("new/job").unwrap();
    let mut observer = rig.client().election("new/job").unwrap().observe();
    assert_eq!(next_value(&mut observer).await, None);
    for _ in 0..2 {
        waits(observer.next()).await;
        let first = ok(election.campaign("a")).await;
        assert_eq!(next_value(&mut observer).await.as_deref(), Some("a"));
        // The same value from another candidate is a change; joining and being asked to leave are not.
        let second = tokio::spawn(ok(election.campaign("a")));
        rig.queue_reaches("new/job", 2).await;
        ok(rig.observer().revoke("new/job", None)).await;
        waits(observer.next()).await;
        ok(first.resign()).await;
        assert_eq!(next_value(&mut observer).await.as_deref(), Some("a"));
        drop(second.await.unwrap());
        assert_eq!(next_value(&mut observer).await, None);
        rig.remove_empty_lock("new/job").await;
    }
}

async fn an_observer_ends_with_its_client(rig: &Rig) {
    let client = rig.client();
    let mut observer = client.election("job").unwrap().observe();
    assert_eq!(next_value(&mut observer).await, None);
    waits(observer.next()).await;
    ok(client.close()).await;
    assert_eq!(soon(observer.next()).await.unwrap().unwrap_err().kind(), Closed);
    assert!(soon(observer.next()).await.is_none());
}

async fn an_observer_outlives_its_session(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let cut_off = rig.keep(settings.ttl(SHORT_TTL)).election("job").unwrap();
    let deposed = ok(cut_off.campaign("a")).await;
    let mut observer = cut_off.observe();
    assert_eq!(next_value(&mut observer).await.as_deref(), Some("a"));
    waits(observer.next()).await;
    proxy.refuse();
    let _leader = ok(rig.client().election("job").unwrap().campaign("b")).await;
    assert!(deposed.is_lost());
    let silence = observer.next().now_or_never().expect("it must not name the deposed leader any longer");
    assert_eq!(silence.unwrap().unwrap_err().kind(), fairlock::ErrorKind::Unreachable);
    proxy.heal();
    assert_eq!(next_value(&mut observer).await.as_deref(), Some("b"));
}
