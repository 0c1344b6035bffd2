//! `FileLock`.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use fairlock::ErrorKind;
use fairlock::blocking::FileLock;
use futures_util::FutureExt;

use super::site::{Held, Site, succeed};
use crate::support::{LIMIT, alone, eventually};

#[test]
fn threads_and_commands_share_one_order() {
    let site = Site::new();
    let (lock, seen) = (site.lock(), Mutex::new(Vec::new()));
    let held = lock.lock().wait().unwrap();
    std::thread::scope(|scope| {
        let mut commands = Vec::new();
        for round in 0..4 {
            scope.spawn(|| {
                let _guard = lock.lock().timeout(LIMIT).wait().unwrap();
                seen.lock().unwrap().push(site.log().len());
            });
            site.wait_for_waiters(2 * round + 1);
            commands.push(site.logger(&[], "line"));
        }
        held.release();
        // A holder that asks again goes to the back.
        let again = lock.lock().wait().unwrap();
        assert_eq!(site.log().len(), 4);
        drop(again);
        succeed(commands);
    });
    assert_eq!(*seen.lock().unwrap(), [0, 1, 2, 3]);
}

#[test]
fn a_free_lock_makes_no_queue() {
    let site = Site::new();
    let lock = FileLock::new(site.work.join("new")).queue_at(&site.url);
    let guard = lock.lock().wait().unwrap();
    assert_eq!(lock.try_lock().shared().wait().unwrap_err().kind(), ErrorKind::Busy);
    drop(guard);
    drop([lock.try_lock().shared().wait().unwrap(), lock.try_lock().shared().wait().unwrap()]);
    drop(FileLock::new(&site.work).queue_at(&site.url).try_lock().wait().unwrap());
    assert!(lock.path().exists() && !fs::exists(&site.url).unwrap());
    let error = FileLock::new(site.work.join("missing/f")).lock().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("missing/f"), "{error:?}");
}

#[test]
fn a_timeout_leaves_no_ticket_and_no_wait_in_the_kernel() {
    let site = Site::new();
    let (held, lock, open) = (site.hold(File::lock), site.lock(), File::open(&site.file).unwrap());
    for timeout in [1, 100, 1_000, 20_000].map(Duration::from_micros) {
        assert_eq!(lock.lock().timeout(timeout).wait().unwrap_err().kind(), ErrorKind::Busy);
        let on_open = FileLock::lock_open(open.as_fd()).queue_at(&site.url).timeout(timeout);
        assert_eq!(on_open.wait().unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!((site.blocked(), site.waiters().len()), (0, 0));
    }
    drop(held);
    assert!(site.is_free());
}

#[test]
fn a_request_that_is_dropped_at_any_point_leaves_nothing() {
    let site = Site::new();
    let (held, lock) = (site.hold(File::lock), fairlock::FileLock::new(&site.file).queue_at(&site.url));
    for polls in 0..40 {
        let mut request = lock.lock().into_future();
        for _ in 0..polls {
            assert!((&mut request).now_or_never().is_none());
            std::thread::yield_now();
        }
        if polls % 8 == 7 {
            eventually("the wait in the kernel", || {
                (&mut request).now_or_never().is_none() && site.blocked() == 1
            });
        }
        drop(request);
        assert_eq!(site.blocked(), 0);
    }
    site.wait_for_waiters(0);
    drop(held);
    drop(futures_executor::block_on(lock.try_lock().into_future()).unwrap());
}

#[test]
fn nobody_holds_beside_another_though_some_time_out_and_some_remove_the_file() {
    let (site, is_held, grants) = (Site::new(), AtomicBool::new(false), AtomicUsize::new(0));
    let lock = site.lock();
    std::thread::scope(|scope| {
        for thread in 0..6_u64 {
            let (lock, is_held, grants) = (&lock, &is_held, &grants);
            scope.spawn(move || {
                for round in 0..60 {
                    let timeout = if thread < 3 { LIMIT } else { Duration::from_micros(round * 50) };
                    let guard = match lock.lock().timeout(timeout).wait() {
                        Err(error) if error.kind() == ErrorKind::Busy && timeout != LIMIT => continue,
                        guard => guard.unwrap(),
                    };
                    assert!(!is_held.swap(true, Ordering::SeqCst) && !guard.is_lost());
                    grants.fetch_add(1, Ordering::SeqCst);
                    std::thread::sleep(Duration::from_micros(200));
                    is_held.store(false, Ordering::SeqCst);
                    if round % 7 == thread {
                        fs::remove_file(guard.path()).unwrap();
                        assert!(guard.is_lost());
                    }
                }
            });
        }
    });
    assert!(grants.into_inner() >= 180);
}

#[test]
fn an_open_file_keeps_its_lock() {
    let site = Site::new();
    let open = Held(File::open(&site.file).unwrap());
    FileLock::lock_open(open.0.as_fd()).queue_at(&site.url).wait().unwrap();
    assert!(!site.is_free());
    drop(open);
    assert!(site.is_free());
}

#[test]
fn a_forked_child_has_no_share_in_a_hold_and_can_wait_for_its_own() {
    alone(|| {
        let site = Site::new();
        let lock = site.lock();
        let guard = lock.lock().wait().unwrap();
        // The lock has a client by now, which the child cannot use.
        assert!(lock.lock().timeout(Duration::from_millis(5)).wait().is_err());
        // SAFETY: the child uses only the library, which is made to work after a fork, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_lost = guard.is_lost();
            drop(guard);
            let is_served = lock.lock().timeout(LIMIT).wait().is_ok();
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(i32::from(!(is_lost && is_served))) };
        }
        eventually("the child to queue", || site.waiters() == [child as u32]);
        assert!(!site.is_free());
        drop(guard);
        let ended = rustix::process::waitpid(
            rustix::process::Pid::from_raw(child),
            rustix::process::WaitOptions::empty(),
        );
        assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
    });
}

#[tokio::test]
async fn a_waiter_that_cannot_open_the_file_at_its_turn_fails_and_leaves() {
    let site = Site::new();
    let held = site.lock().lock().wait().unwrap();
    let is_first = AtomicBool::new(true);
    let open_once = move |path: &std::path::Path| match is_first.swap(false, Ordering::Relaxed) {
        true => File::open(path),
        false => Err(std::io::ErrorKind::PermissionDenied.into()),
    };
    let lock = fairlock::FileLock::new(held.path()).queue_at(&site.url).open_with(open_once);
    assert_eq!(lock.lock().await.unwrap_err().kind(), ErrorKind::Denied);
    site.wait_for_waiters(0);
}
