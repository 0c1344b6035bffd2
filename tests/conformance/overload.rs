//! More requests than can be served, and more tickets than one session or one exit can take.

use std::time::Duration;

use fairlock::ErrorKind::{Busy, Unreachable};
use futures_util::future::{join_all, try_join_all};

use super::rig::{Helper, Rig, Role, builder, fails, hear, ok, say, soon};

cases! { on_services:
    joins_that_were_given_up_before_they_were_sent_are_never_made,
    an_exit_with_no_other_thread_frees_a_live_guard,
    an_exit_frees_thousands_of_guards_that_were_just_dropped,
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

/// Takes as many locks as it is told, in a child that has no thread of the test harness, and exits.
pub fn quitter(url: &str) {
    let (count, drops): (u32, bool) = (hear().parse().unwrap(), hear().parse().unwrap());
    // SAFETY: the child allocates and starts threads, which the C library allows after its own `fork`.
    if unsafe { libc::fork() } == 0 {
        let client = builder(url).build().unwrap();
        let requests = (0..count).map(|_| client.rwlock("job").unwrap().read().into_future());
        let guards = futures_executor::block_on(try_join_all(requests)).unwrap();
        say(guards.len());
        if drops {
            // Sessions are closed beside other threads too, once nothing is held.
            std::thread::spawn(std::thread::park);
            drop(guards);
        }
        std::process::exit(0);
    }
}

async fn quit(rig: &Rig, count: u32, drops: bool) {
    let mut helper = Helper::start(rig, Role::Quitter);
    helper.say(&format!("{count}\n{drops}"));
    assert_eq!(helper.hear().await, count.to_string());
    drop(ok(rig.mutex("job").lock()).await);
}

async fn an_exit_with_no_other_thread_frees_a_live_guard(rig: &Rig) {
    quit(rig, 1, false).await;
}

async fn an_exit_frees_thousands_of_guards_that_were_just_dropped(rig: &Rig) {
    rig.own_server();
    quit(rig, 2000, true).await;
}
