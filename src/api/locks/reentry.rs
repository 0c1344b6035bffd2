//! What the requests of one reentrant handle share, so that the handle has one ticket at a time.
//!
//! Nobody waits in line here: a request that is not being polled could then hold up a re-entry.

use std::sync::{Arc, Weak};

use super::guard::Holding;
use crate::runtime::watched::Watched;

#[derive(Default)]
pub(crate) struct Reentry(Watched<State>);

#[derive(Default)]
struct State {
    hold: Weak<Holding>,
    is_queued: bool,
}

pub(super) enum Entrance {
    First(FirstEntry),
    Again(Arc<Holding>),
}

/// The right to make the handle's ticket. Its other requests wait until this is dropped.
pub(super) struct FirstEntry(Arc<Reentry>);

impl Reentry {
    /// Lets the handle's other requests re-enter this hold.
    pub(super) fn share(&self, hold: &Arc<Holding>) {
        self.0.update(|state| state.hold = Arc::downgrade(hold));
    }

    pub(super) async fn enter(self: &Arc<Self>) -> Entrance {
        loop {
            let entrance = self.0.update(|state| match state.hold.upgrade() {
                Some(hold) => Some(Entrance::Again(hold)),
                None if state.is_queued => None,
                None => {
                    state.is_queued = true;
                    Some(Entrance::First(FirstEntry(self.clone())))
                }
            });
            match entrance {
                Some(entrance) => return entrance,
                None => self.0.when(|state| !state.is_queued).await,
            }
        }
    }
}

impl FirstEntry {
    pub(super) fn reentry(&self) -> Arc<Reentry> {
        self.0.clone()
    }
}

impl Drop for FirstEntry {
    fn drop(&mut self) {
        self.0.0.update(|state| state.is_queued = false);
    }
}
