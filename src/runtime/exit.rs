//! Clean-up that the end of the process waits for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use crate::runtime::os;
use crate::runtime::watched::lock;

/// How long the end of the process waits for releases that are still under way.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);

static CHORES: os::PerProcess<Chores> = os::PerProcess::new();

#[derive(Default)]
struct Chores {
    count: Mutex<usize>,
    done: Condvar,
    /// Spares every release a system call to wake nobody.
    exiting: AtomicBool,
}

/// Clean-up that a normal exit briefly waits for, so that a guard dropped at the end of `main` frees the
/// lock at once and not when its lease runs out.
pub(crate) struct CleanUp(&'static Chores);

impl CleanUp {
    pub(crate) fn begin() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| os::at_exit(finish_chores));
        let chores = CHORES.get();
        *lock(&chores.count) += 1;
        Self(chores)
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

extern "C" fn finish_chores() {
    let Chores { count, done, exiting } = CHORES.get();
    exiting.store(true, Ordering::SeqCst);
    drop(done.wait_timeout_while(lock(count), EXIT_PATIENCE, |count| *count > 0));
}
