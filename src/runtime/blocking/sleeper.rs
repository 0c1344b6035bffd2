//! A blocked caller's sleep, and the waking of it.
//!
//! `tests/threads.rs` checks with loom that no wake-up is lost, and so this file takes its locks from the module above.

use std::sync::{Arc, PoisonError};
use std::task::Wake;
use std::time::Duration;

use super::{Condvar, Mutex, lock};

/// Where a store's wake-ups arrive. The library's thread listens to it, except while a caller has taken it.
pub(crate) trait Bell: Send + Sync {
    /// Has this thread alone hear the bell, until [`give_back`](Self::give_back). Returns whether it may.
    fn take(&self) -> bool;

    /// Sleeps until it rings or is interrupted, either of which may have come before. Returns false if this thread cannot
    /// sleep on it after all.
    fn listen(&self, limit: Option<Duration>) -> bool;

    fn interrupt(&self);

    /// Runs the tasks that any ring is for. Returns false if they are left to another thread.
    fn answer(&self) -> bool;

    /// The library's thread then hears of any ring that has not been answered.
    fn give_back(&self);
}

pub(super) struct Sleeper {
    state: Mutex<State>,
    roused: Condvar,
}

enum State {
    Awake,
    /// It has been woken since it last polled.
    Due,
    Parked,
    Listening(Arc<dyn Bell>),
}

struct Taken<'a>(&'a dyn Bell);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.give_back();
    }
}

impl Sleeper {
    pub(super) fn new() -> Self {
        Self { state: Mutex::new(State::Awake), roused: Condvar::new() }
    }

    /// Whether it has been woken since the last time that this said so.
    pub(super) fn take_wake(&self) -> bool {
        matches!(std::mem::replace(&mut *lock(&self.state), State::Awake), State::Due)
    }

    /// Sleeps until it is woken, or for no reason.
    pub(super) fn park(&self, limit: Option<Duration>) {
        let mut state = lock(&self.state);
        if matches!(*state, State::Due) {
            return;
        }
        *state = State::Parked;
        match limit {
            Some(limit) => {
                drop(self.roused.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner))
            }
            None => drop(self.roused.wait(state).unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// [`park`](Self::park), but on `bell`, whose tasks it then runs. Returns whether that is worth doing again.
    pub(super) fn listen(&self, bell: &Arc<dyn Bell>, limit: Option<Duration>) -> bool {
        if !bell.take() {
            return false;
        }
        let _taken = Taken(&**bell);
        if !self.become_unless_due(State::Listening(bell.clone())) {
            return true;
        }
        let has_listened = bell.listen(limit);
        // The tasks will wake this very thread, which then needs no interrupt.
        self.become_unless_due(State::Awake);
        has_listened && bell.answer()
    }

    fn become_unless_due(&self, new: State) -> bool {
        let mut state = lock(&self.state);
        let is_due = matches!(*state, State::Due);
        if !is_due {
            *state = new;
        }
        !is_due
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let was = std::mem::replace(&mut *lock(&self.state), State::Due);
        match was {
            State::Parked => self.roused.notify_one(),
            State::Listening(bell) => bell.interrupt(),
            State::Awake | State::Due => {}
        }
    }
}
