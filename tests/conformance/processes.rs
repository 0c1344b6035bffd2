//! Holders and waiters in real processes that are stopped and killed.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use fairlock::ErrorKind::Stale;
use fairlock::FenceGate;
use fairlock::blocking::Client;

use super::rig::{Helper, Rig, Role, SHORT_TTL, builder, hear, ok, say, waits};
use crate::support::{Signal, TRIES, scratch_dir};

cases! { across_processes:
    a_killed_holder_and_waiter_are_passed,
    a_guard_dropped_at_exit_is_released,
    the_gate_refuses_a_holder_that_was_stopped,
    a_waiter_that_was_stopped_past_its_timeout_finds_the_lock_busy,
}

const TIMEOUT: Duration = Duration::from_secs(2);

/// Locks `job` and says its fence. Then it returns on `exit`, or writes to the directory that it is told.
pub fn holder(url: &str) {
    let ttl = Duration::from_secs(hear().parse().unwrap());
    let client = Client::from(builder(url).ttl(ttl).build().unwrap());
    let guard = client.mutex("job").unwrap().lock().wait().unwrap();
    say(guard.fence());
    let order = hear();
    if order != "exit" {
        let lost_at_once = guard.is_lost();
        say(format!("{:?}", write(order.as_ref(), guard.fence()).map_err(|error| error.kind())));
        say(lost_at_once);
        say(format!("{:?}", guard.release().map_err(|error| error.kind())));
    }
}

/// Waits for `job` until [`TIMEOUT`], and says how that ended.
pub fn waiter(url: &str) {
    let client = Client::from(builder(url).build().unwrap());
    let request = client.mutex("job").unwrap().lock().timeout(TIMEOUT);
    let ticket = request.enqueue();
    say("asked");
    let outcome = ticket.and_then(|ticket| ticket.wait());
    // The case kills this process once it has heard, and its ticket must be gone by then.
    client.close().unwrap();
    say(format!("{:?}", outcome.unwrap_err().kind()));
}

fn write(directory: &Path, fence: u64) -> fairlock::Result<()> {
    let _admission = futures_executor::block_on(FenceGate::new(directory.join("gate")).admit(fence))?;
    let log = std::fs::File::options().create(true).append(true).open(directory.join("log"));
    writeln!(log.unwrap(), "{fence}").unwrap();
    Ok(())
}

fn start_holder(rig: &Rig, ttl_seconds: u64) -> Helper {
    let mut helper = Helper::start(rig, Role::Holder);
    helper.say(&ttl_seconds.to_string());
    helper
}

async fn a_killed_holder_and_waiter_are_passed(rig: &Rig) {
    let mut holder = start_holder(rig, SHORT_TTL.as_secs());
    let fence: u64 = holder.hear().await.parse().unwrap();
    let waiter = start_holder(rig, SHORT_TTL.as_secs());
    rig.queue_reaches("job", 2).await;
    let mut last = ok(rig.mutex("job").enqueue()).await;
    waiter.signal(Signal::KILL);
    rig.queue_reaches("job", 2).await;
    waits(&mut last).await;
    holder.signal(Signal::KILL);
    assert!(ok(last).await.fence() > fence);
}

async fn a_guard_dropped_at_exit_is_released(rig: &Rig) {
    let mut holder = start_holder(rig, 300);
    holder.hear().await;
    let next = ok(rig.mutex("job").enqueue()).await;
    holder.say("exit");
    drop(ok(next).await);
}

async fn the_gate_refuses_a_holder_that_was_stopped(rig: &Rig) {
    let resource = scratch_dir();
    let mut stopped = start_holder(rig, SHORT_TTL.as_secs());
    let old_fence: u64 = stopped.hear().await.parse().unwrap();
    write(resource.path(), old_fence).unwrap();
    stopped.signal(Signal::STOP);
    let mut next = ok(rig.mutex("job").enqueue()).await;
    if rig.service().is_none() {
        // A directory has no lease: a stopped holder keeps the lock until it is removed.
        waits(&mut next).await;
        ok(rig.observer().force_revoke("job", None)).await;
    }
    let next = ok(next).await;
    write(resource.path(), next.fence()).unwrap();

    stopped.say(resource.path().to_str().unwrap());
    stopped.signal(Signal::CONT);
    assert_eq!(stopped.hear().await, format!("Err({Stale:?})"));
    let lost_at_once = stopped.hear().await;
    assert!(lost_at_once == "true" || rig.service().is_none(), "the clock alone must tell it");
    assert_eq!(stopped.hear().await, "Err(Lost)");
    let log = std::fs::read_to_string(resource.path().join("log")).unwrap();
    assert_eq!(log, format!("{old_fence}\n{}\n", next.fence()));
    ok(next.release()).await;
}

async fn a_waiter_that_was_stopped_past_its_timeout_finds_the_lock_busy(rig: &Rig) {
    let _holder = ok(rig.mutex("job").lock()).await;
    let mut outcome = String::new();
    for _ in 0..TRIES {
        let mut waiter = Helper::start(rig, Role::Waiter);
        waiter.hear().await;
        waiter.signal(Signal::STOP);
        tokio::time::sleep(TIMEOUT + Duration::from_secs(1)).await;
        waiter.signal(Signal::CONT);
        outcome = waiter.hear().await;
        if outcome != "Unreachable" {
            break;
        }
    }
    assert_eq!(outcome, "Busy");
}
