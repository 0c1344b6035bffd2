//! No ticket outlives its use, wherever its owner stops.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fairlock::Acquire;

use super::rig::{Rig, eventually, ok, pause};
use crate::support::{Action, Pick};

cases! { everywhere:
    a_request_dropped_after_any_poll_leaves_nothing,
    a_request_dropped_at_any_moment_leaves_nothing,
    a_ticket_dropped_as_its_turn_comes_passes_it_on,
    a_cancelled_release_still_releases,
    a_panic_releases,
}

cases! { on_services:
    a_request_dropped_during_any_call_leaves_nothing,
    a_request_dropped_before_its_call_lands_leaves_nothing,
}

/// Polls at most `polls` times, each after a wake-up, and drops the work. Tells whether it was cut short
/// with more to do.
async fn drop_after(polls: usize, work: impl IntoFuture) -> bool {
    let (mut work, mut left) = (Box::pin(work.into_future()), polls);
    let polling = poll_fn(|context| {
        if left > 0 && work.as_mut().poll(context).is_ready() {
            return Poll::Ready(false);
        }
        left = left.saturating_sub(1);
        if left == 0 { Poll::Ready(true) } else { Poll::Pending }
    });
    tokio::time::timeout(Duration::from_millis(300), polling).await.unwrap_or(false)
}

async fn a_request_dropped_after_any_poll_leaves_nothing(rig: &Rig) {
    let client = rig.client();
    let (mutex, owner) = (client.mutex("job").unwrap(), client.reentrant_mutex("job").unwrap());
    let requests: [&dyn Fn() -> Acquire; 5] = [
        &|| mutex.lock(),
        &|| mutex.try_lock(),
        &|| owner.lock(),
        &|| client.rwlock("job").unwrap().read(),
        &|| client.semaphore("job", 2).unwrap().acquire(),
    ];
    for contended in [false, true] {
        let holder = if contended { Some(ok(rig.mutex("job").lock()).await) } else { None };
        for request in requests {
            for polls in 0.. {
                let more = tokio::join!(
                    drop_after(polls, request()),
                    drop_after(polls, request().enqueue()),
                    drop_after(polls, request().also(["a", "z"])),
                );
                if more == (false, false, false) {
                    break;
                }
            }
        }
        drop(holder);
        // This queues behind every ticket that the client has made.
        ok(ok(client.lock_all(["a", "job", "z"])).await.release()).await;
    }
}

/// Most of an acquire runs in the background, so one poll covers many of its steps.
async fn a_request_dropped_at_any_moment_leaves_nothing(rig: &Rig) {
    let (ours, theirs) = (rig.mutex("job"), rig.mutex("job"));
    for step in 0..100 {
        let holder = ok(theirs.lock()).await;
        let mut request = ours.lock().into_future();
        assert!(poll_fn(|context| Poll::Ready(request.as_mut().poll(context))).await.is_pending());
        drop(holder);
        std::thread::sleep(Duration::from_micros(step * step / 2));
    }
    ok(ok(theirs.lock()).await.release()).await;
}

async fn a_ticket_dropped_as_its_turn_comes_passes_it_on(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job"), rig.mutex("job")];
    for step in 0..20 {
        let holder = ok(mutexes[0].lock()).await;
        let leaver = ok(mutexes[step % 2].enqueue()).await;
        let last = ok(mutexes[step % 3].enqueue()).await;
        drop(holder);
        std::thread::sleep(Duration::from_micros(200) * step as u32);
        drop(leaver);
        ok(ok(last).await.release()).await;
    }
}

async fn a_cancelled_release_still_releases(rig: &Rig) {
    let mutexes = [rig.mutex("job"), rig.mutex("job")];
    for polls in 0..4 {
        drop_after(polls, ok(mutexes[0].lock()).await.release()).await;
        ok(ok(mutexes[1].lock()).await.release()).await;
    }
}

async fn a_panic_releases(rig: &Rig) {
    let mutex = rig.mutex("job");
    let (guard, ticket) = (ok(mutex.lock()).await, ok(mutex.enqueue()).await);
    let holder = tokio::spawn(async move {
        let _owned = (guard, ticket);
        panic!("a holder's bug");
    });
    assert!(holder.await.unwrap_err().is_panic());
    let check = mutex.lock().ready_when(|| async { panic!("a check's bug") });
    assert!(tokio::spawn(ok(check)).await.unwrap_err().into_panic().is::<&str>());
    drop(ok(rig.mutex("job").lock()).await);
}

async fn a_request_dropped_during_any_call_leaves_nothing(rig: &Rig) {
    drop_during_each_call(rig, Action::Hold).await;
}

async fn a_request_dropped_before_its_call_lands_leaves_nothing(rig: &Rig) {
    drop_during_each_call(rig, Action::HoldAndCut).await;
}

async fn drop_during_each_call(rig: &Rig, action: Action) {
    let (proxy, settings) = rig.proxy();
    let (client, other) = (rig.keep(settings), rig.client());
    ok(client.names()).await;
    for call in 1.. {
        let name = format!("job{call}");
        let holder = ok(other.mutex(&name).unwrap().lock()).await;
        let fault = proxy.arm(Pick::nth(call), action);
        let settled = async {
            rig.queue_reaches(&name, 2).await;
            pause().await;
        };
        tokio::select! {
            granted = client.mutex(&name).unwrap().lock().into_future() => panic!("{granted:?}"),
            () = eventually("the fault", async || fault.fired()) => {}
            () = settled => {}
        }
        proxy.disarm();
        if !fault.fired() {
            return assert!(call > 1);
        }
        if action == Action::HoldAndCut {
            // Once it answers again, the client has had its chance to clean up too early.
            ok(client.queue(&name)).await;
        }
        pause().await;
        fault.deliver();
        pause().await;
        ok(holder.release()).await;
        ok(ok(other.mutex(&name).unwrap().lock()).await.release()).await;
    }
}
