//! What a service's owner sees of a client, and getting a hold back after an outage.

use std::time::Duration;

use fairlock::ConnectionState::{Closed, Connected, NoSession, Reconnecting};
use fairlock::ErrorKind::{Busy, Lost};

use super::rig::{Rig, SHORT_TTL, eventually, fails, ok, soon, waits};
use crate::support::log::warnings;
use crate::support::{Cluster, LIMIT};

cases! { everywhere: a_regained_hold_keeps_its_ticket_and_the_old_guard_stays_lost, a_removed_ticket_is_not_regained }
cases! { on_services: the_connection_state_follows_the_link, a_lost_hold_is_regained_if_its_session_survived }

async fn the_connection_state_follows_the_link(rig: &Rig) {
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    assert_eq!(client.connection_state(), NoSession);
    let (state, _) = tokio::join!(soon(client.connection_changed(NoSession)), ok(client.names()));
    assert_eq!(state, Connected);
    for cut in [crate::support::Proxy::refuse, crate::support::Proxy::swallow] {
        cut(&proxy);
        assert_eq!(soon(client.connection_changed(Connected)).await, Reconnecting);
        waits(client.connection_changed(Reconnecting)).await;
        proxy.heal();
        assert_eq!(soon(client.connection_changed(Reconnecting)).await, Connected);
    }
    ok(client.close()).await;
    assert_eq!(soon(client.connection_changed(Connected)).await, Closed);
}

async fn a_regained_hold_keeps_its_ticket_and_the_old_guard_stays_lost(rig: &Rig) {
    let old = ok(rig.client().lock_all(["a", "b"])).await;
    let new = ok(old.regain(LIMIT)).await;
    assert!(
        old.iter().zip(&new).all(|(old, new)| old.is_lost() && !new.is_lost() && old.fence() == new.fence())
    );
    fails(Lost, old.regain(LIMIT)).await;
    fails(Lost, old.release()).await;
    fails(Busy, rig.mutex("a").try_lock()).await;
    ok(new.release()).await;
}

async fn a_removed_ticket_is_not_regained(rig: &Rig) {
    let guard = ok(rig.mutex("job").lock()).await;
    ok(rig.observer().force_revoke("job", None)).await;
    fails(Lost, guard.regain(LIMIT)).await;
}

async fn a_lost_hold_is_regained_if_its_session_survived(rig: &Rig) {
    let server = rig.use_server(Cluster::builder(rig.service().unwrap()).fsync(true));
    let client = rig.keep(crate::conformance::rig::builder(&rig.url()).ttl(SHORT_TTL));
    let old = ok(client.mutex("regained").unwrap().lock()).await;
    let mut next = ok(rig.mutex("regained").enqueue()).await;
    server.kill();
    soon(old.lost()).await;
    fails(Lost, old.regain(Duration::from_millis(50))).await;
    server.restart();
    let new = ok(old.regain(LIMIT)).await;
    assert!(old.is_lost() && !new.is_lost() && new.id() == old.id());
    let is_logged = |line: &str| line.contains(old.id()) && line.contains("cause");
    eventually("the warning", async || warnings().lines().any(is_logged)).await;
    drop(old);
    waits(&mut next).await;
    ok(new.release()).await;
    drop(ok(next).await);
}
