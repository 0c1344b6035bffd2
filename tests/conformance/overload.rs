//! More requests than can be served, and more tickets than one session can take.

use std::time::Duration;

use fairlock::ErrorKind::{Busy, Unreachable};
use futures_util::future::join_all;

use super::rig::{Rig, fails, ok, soon};

cases! { on_services:
    joins_that_were_given_up_before_they_were_sent_are_never_made,
}
cases! { everywhere by run_alone: a_timeout_under_overload_does_not_blame_the_network }

async fn joins_that_were_given_up_before_they_were_sent_are_never_made(rig: &Rig) {
    rig.own_server();
    let (proxy, settings) = rig.proxy();
    let client = rig.keep(settings);
    let mutex = client.mutex("job").unwrap();
    let before = ok(mutex.lock()).await.fence();
    rig.queue_reaches("job", 0).await;
    proxy.refuse();
    soon(client.connection_changed(fairlock::ConnectionState::Connected)).await;
    join_all((0..300).map(|_| fails(Unreachable, mutex.lock().timeout(Duration::from_millis(10))))).await;
    proxy.heal();
    ok(ok(mutex.lock()).await.release()).await;
    // Every write to the server raises the next fence.
    let after = ok(mutex.lock()).await.fence();
    assert!(after - before < 100, "{before}, then {after}");
}

async fn a_timeout_under_overload_does_not_blame_the_network(rig: &Rig) {
    let client = rig.client();
    ok(client.names()).await;
    let request =
        |name: u32| client.mutex(&name.to_string()).unwrap().lock().timeout(Duration::from_millis(50));
    let outcomes = soon(join_all((0..2000).map(|name| request(name).into_future()))).await;
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert!(
            [Busy, Unreachable].contains(&error.kind()) && !error.to_string().contains("network"),
            "{error:?}"
        );
    }
}
