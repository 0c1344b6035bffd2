//! What a session's waiters know of their places. By that its link rests, and its routine requests slow down.

use std::sync::Mutex;

use tokio::sync::Notify;

use crate::runtime::watched::lock;

#[derive(Default)]
pub(super) struct Waits {
    tally: Mutex<Tally>,
    began: Notify,
}

#[derive(Default)]
struct Tally {
    near: usize,
    /// The waiters that poll, and have a long way to go.
    far_back: usize,
    /// How far back the foremost waiter was, among those that have looked since this was last taken.
    depth: Option<u32>,
    /// Whether the server had few connections left when a waiter last asked.
    was_crowded: bool,
}

/// One waiter's place in the tally.
pub(super) struct Place<'a> {
    waits: &'a Waits,
    is_far_back: bool,
}

impl Tally {
    fn count(&mut self, is_far_back: bool) -> &mut usize {
        if is_far_back { &mut self.far_back } else { &mut self.near }
    }
}

impl Waits {
    pub(super) fn enter(&self) -> Place<'_> {
        lock(&self.tally).near += 1;
        Place { waits: self, is_far_back: false }
    }

    pub(super) fn has_any(&self) -> bool {
        let tally = lock(&self.tally);
        tally.near + tally.far_back > 0
    }

    pub(super) fn are_all_far_back(&self) -> bool {
        let tally = lock(&self.tally);
        tally.near == 0 && tally.far_back > 0
    }

    /// Records that a waiter goes to sleep, and how far back it is if it has looked.
    pub(super) fn note_sleep(&self, depth: Option<u32>) {
        let mut tally = lock(&self.tally);
        tally.depth = tally.depth.into_iter().chain(depth).min();
        self.began.notify_one();
    }

    pub(super) async fn sleep_began(&self) {
        self.began.notified().await;
    }

    pub(super) fn take_depth(&self) -> u32 {
        lock(&self.tally).depth.take().unwrap_or(1)
    }

    pub(super) fn note_crowding(&self, is_crowded: bool) {
        lock(&self.tally).was_crowded = is_crowded;
    }

    pub(super) fn was_crowded(&self) -> bool {
        lock(&self.tally).was_crowded
    }
}

impl Place<'_> {
    pub(super) fn set_far_back(&mut self, is_far_back: bool) {
        let mut tally = lock(&self.waits.tally);
        *tally.count(self.is_far_back) -= 1;
        *tally.count(is_far_back) += 1;
        self.is_far_back = is_far_back;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *lock(&self.waits.tally).count(self.is_far_back) -= 1;
    }
}
