//! Holders that fork.

use fairlock::ErrorKind::{Busy, Closed};
use fairlock::blocking::Client;
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal};

use super::rig::{Helper, Rig, Role, SHORT_TTL, builder, fails, hear, ok, say, waits};

cases! { across_processes:
    a_forked_child_neither_releases_nor_keeps_the_lock,
    a_forked_child_does_not_keep_a_killed_parents_lock,
}

cases! { on_services:
    an_exit_with_no_other_thread_frees_a_live_guard,
    an_exit_frees_thousands_of_guards_that_were_just_dropped,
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
    let pid = child.as_raw_nonzero().to_string();
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", &pid]).output().unwrap().stdout;
    assert!(!matches!(state.trim_ascii(), [] | [b'Z', ..]), "{state:?}");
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
