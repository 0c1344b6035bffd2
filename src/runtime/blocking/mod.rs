//! Waiting for one of the library's futures on a thread that has nothing else to do.
//!
//! A store's wake-up would wake the library's thread, and that the caller's. So a caller who waits for a grant sleeps
//! on the store's [`Bell`] itself where there is one, and takes the grant's last steps on its own thread.

mod sleeper;

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::task::coop::unconstrained;

pub(crate) use self::sleeper::Bell;
use self::sleeper::Sleeper;
use super::watched::lock;

thread_local! {
    /// What the future that this thread has just polled is waiting for.
    static BELL: Cell<Option<Weak<dyn Bell>>> = const { Cell::new(None) };
}

/// Call it from a future that is about to sleep until `bell` rings.
pub(crate) fn suggest_bell(bell: Option<Weak<dyn Bell>>) {
    // A thread that is ending does without.
    let _ = BELL.try_with(|suggested| suggested.set(bell));
}

fn take_suggestion() -> Option<Weak<dyn Bell>> {
    BELL.try_with(Cell::take).ok().flatten()
}

/// Blocks until `future` is done, or gives `None` at the deadline.
pub fn block_until<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    // On a Tokio thread whose task has used up its budget, a constrained future would never progress.
    let mut future = pin!(unconstrained(future));
    let sleeper = Arc::new(Sleeper::new());
    let waker = Waker::from(sleeper.clone());
    loop {
        take_suggestion();
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let mut suggested = take_suggestion();
        while !sleeper.take_wake() {
            let limit = match deadline {
                Some(deadline) => Some(deadline.checked_duration_since(Instant::now())?),
                None => None,
            };
            match suggested.as_ref().and_then(Weak::upgrade) {
                Some(bell) if sleeper.listen(&bell, limit) => {}
                Some(_) => suggested = None,
                None => sleeper.park(limit),
            }
        }
    }
}
