//! Clean-up that the end of the process waits for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use super::watched::lock;
use super::{events, os};

/// How long the end of the process waits for releases that are still under way, and how many times over
/// while they are getting fewer.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);
const MOST_WAITS: usize = 10;
/// Each release gets its turn on the library's thread before any is answered, so each adds a millisecond to a
/// wait, up to this many.
const MOST_COUNTED: usize = 2500;

static PENDING: os::PerProcess<Pending> = os::PerProcess::new();

#[derive(Default)]
struct Pending {
    count: Mutex<usize>,
    done: Condvar,
    /// Spares every release a system call to wake nobody.
    exiting: AtomicBool,
    parting: Mutex<Vec<Weak<dyn AtExit>>>,
}

pub(crate) trait AtExit: Send + Sync {
    /// Starts a [`CleanUp`]. `is_last_thread` says that no other thread of the program can be at work.
    fn at_exit(self: Arc<Self>, is_last_thread: bool);
}

/// Has `party` told of a normal exit, if it is still there.
pub(crate) fn tell_at_exit(party: Weak<dyn AtExit>) {
    let mut parting = lock(&pending().parting);
    parting.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&party));
    parting.push(party);
}

fn pending() -> &'static Pending {
    // A `Once` could be inherited half done, and never finish.
    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    if !IS_HOOKED.swap(true, Ordering::Relaxed) {
        os::at_exit(finish);
    }
    PENDING.get()
}

/// Clean-up that a normal exit briefly waits for, so that a guard dropped at the end of `main` frees the
/// lock at once and not when its lease runs out.
pub(crate) struct CleanUp(&'static Pending);

impl CleanUp {
    pub(crate) fn begin() -> Self {
        let pending = pending();
        *lock(&pending.count) += 1;
        Self(pending)
    }
}

impl Drop for CleanUp {
    fn drop(&mut self) {
        *lock(&self.0.count) -= 1;
        if self.0.exiting.load(Ordering::SeqCst) {
            self.0.done.notify_all();
        }
    }
}

/// Does now what a normal exit does: it waits briefly for the releases that are under way, and ends the sessions under
/// which no other thread can be at work.
///
/// Call it just before the process ends in another way, such as by `exec`, `_exit` or raising a signal.
pub fn prepare_to_exit() {
    finish();
}

extern "C" fn finish() {
    let Pending { count, done, exiting, parting } = PENDING.get();
    let parties = Vec::from_iter(lock(parting).iter().filter_map(Weak::upgrade));
    let is_last_thread = !parties.is_empty() && os::is_last_thread();
    parties.into_iter().for_each(|party| party.at_exit(is_last_thread));
    exiting.store(true, Ordering::SeqCst);
    let patience = EXIT_PATIENCE + Duration::from_millis(MOST_COUNTED.min(*lock(count)) as u64);
    for _ in 0..MOST_WAITS {
        let before = *lock(count);
        drop(done.wait_timeout_while(lock(count), patience, |count| *count > 0));
        if !(1..before).contains(&*lock(count)) {
            break;
        }
    }
    events::flush_events();
}
