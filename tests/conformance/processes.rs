//! Holders in real processes that are stopped, killed and forked.

use std::io::Write;
use std::path::Path;

use fairlock::ErrorKind::{Busy, Closed, Stale};
use fairlock::FenceGate;
use fairlock::blocking::Client;
use rustix::process::{Pid, Signal, test_kill_process};

use super::rig::{Helper, Rig, Role, SHORT_TTL, builder, fails, hear, ok, say, waits};
use crate::support::scratch_dir;

cases! { across_processes:
    a_killed_holder_and_waiter_are_passed,
    a_guard_dropped_at_exit_is_released,
    the_gate_refuses_a_holder_that_was_stopped,
    a_forked_child_neither_releases_nor_keeps_the_lock,
    a_forked_child_does_not_keep_a_killed_parents_lock,
}

/// Locks `job` and says its fence. Then it returns on `exit`, or writes to the directory that it is told.
pub fn holder(url: &str) {
    let ttl = std::time::Duration::from_secs(hear().parse().unwrap());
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

/// Holds `job` and `other`, and forks. The child drops the first, releases the second, says its pid and
/// lives on. The parent releases when told to.
pub fn forker(url: &str) {
    let connect = || Client::from(builder(url).ttl(SHORT_TTL).build().unwrap());
    let client = connect();
    let (mutex, owner) = (client.mutex("job").unwrap(), client.reentrant_mutex("other").unwrap());
    let (job, other) = (mutex.lock().wait().unwrap(), owner.lock().wait().unwrap());
    let ticket = client.mutex("other").unwrap().enqueue().unwrap();
    let elsewhere = builder("mem://forker").build().unwrap().mutex("job").unwrap();
    let _in_the_way = futures_executor::block_on(elsewhere.lock().into_future()).unwrap();
    let mut begun = elsewhere.lock().into_future();
    assert!(futures_util::FutureExt::now_or_never(&mut begun).is_none());
    // SAFETY: the child allocates and starts threads, which the C library allows after its own `fork`.
    if unsafe { libc::fork() } != 0 {
        hear();
        ticket.position().unwrap();
        say(format!("{:?}", (job.release(), other.release())));
        hear();
        return;
    }

    let checks = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        assert!(job.is_lost());
        assert_eq!(mutex.try_lock().wait().unwrap_err().kind(), Closed);
        assert_eq!(owner.lock().wait().unwrap_err().kind(), Closed);
        assert_eq!(client.queue("job").unwrap_err().kind(), Closed);
        assert_eq!(client.close().unwrap_err().kind(), Closed);
        assert_eq!(ticket.wait().unwrap_err().kind(), Closed);
        assert_eq!(futures_executor::block_on(begun).unwrap_err().kind(), Closed);
        assert!(other.release().is_err());
        drop((job, mutex, owner, client));
        let own = connect();
        assert_eq!(own.mutex("job").unwrap().try_lock().wait().unwrap_err().kind(), Busy);
        own.mutex("child").unwrap().lock().wait().unwrap().release().unwrap();
        own.close().unwrap();
    }));
    say(if checks.is_ok() { std::process::id().to_string() } else { "a check failed".into() });
    // Asking for no event waits for the case to close the pipe, and leaves its lines to the parent.
    let stdin = std::io::stdin();
    let mut hang_up = [rustix::event::PollFd::new(&stdin, rustix::event::PollFlags::empty())];
    let _ = rustix::event::poll(&mut hang_up, None);
}

async fn start_forker(rig: &Rig) -> (Helper, Pid) {
    let mut parent = Helper::start(rig, Role::Forker);
    let child = Pid::from_raw(parent.hear().await.parse().expect("the child's checks")).unwrap();
    fails(Busy, rig.mutex("job").try_lock()).await;
    assert_eq!(rig.ids("other").await.len(), 2);
    (parent, child)
}

fn assert_alive(child: Pid) {
    test_kill_process(child).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.as_raw_nonzero())).unwrap();
    assert!(!status.contains("zombie"));
}

async fn a_forked_child_neither_releases_nor_keeps_the_lock(rig: &Rig) {
    let (mut parent, child) = start_forker(rig).await;
    let mut next = ok(rig.mutex("job").enqueue()).await;
    waits(&mut next).await;
    parent.say("release");
    assert_eq!(parent.hear().await, "(Ok(()), Ok(()))");
    drop(ok(next).await);
    assert_alive(child);
}

async fn a_forked_child_does_not_keep_a_killed_parents_lock(rig: &Rig) {
    let (parent, child) = start_forker(rig).await;
    let next = ok(rig.mutex("job").enqueue()).await;
    parent.signal(Signal::KILL);
    drop(ok(next).await);
    rig.queue_reaches("other", 0).await;
    assert_alive(child);
}
