//! What the requests of one reentrant handle share, so that the handle has one ticket at a time.
//!
//! Nobody waits in line here: a request that is not being polled could then hold up a re-entry.

use std::sync::{Arc, Weak};

use super::Guard;
use super::guard::Hold;
use crate::runtime::watched::Watched;

#[derive(Default)]
pub(crate) struct Owner(Watched<State>);

#[derive(Default)]
struct State {
    hold: Weak<Hold>,
    is_queued: bool,
}

pub(super) enum Entrance {
    First(Turn),
    Again(Arc<Hold>),
}

/// The right to make the handle's ticket. Its other requests wait until this is dropped.
pub(super) struct Turn(Arc<Owner>);

impl Owner {
    pub(super) async fn enter(self: &Arc<Self>) -> Entrance {
        loop {
            let entrance = self.0.update(|state| match state.hold.upgrade() {
                Some(hold) => Some(Entrance::Again(hold)),
                None if state.is_queued => None,
                None => {
                    state.is_queued = true;
                    Some(Entrance::First(Turn(self.clone())))
                }
            });
            match entrance {
                Some(entrance) => return entrance,
                None => self.0.when(|state| !state.is_queued).await,
            }
        }
    }
}

impl Turn {
    /// Lets the handle's other requests re-enter this hold.
    pub(super) fn share(self, guard: &Guard) {
        self.0.0.update(|state| state.hold = guard.downgrade());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.0.update(|state| state.is_queued = false);
    }
}
