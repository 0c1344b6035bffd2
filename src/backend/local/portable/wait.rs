//! Waiting on other tickets on macOS and Windows, and waking those who wait on ours.
//!
//! A waiter reads a cell, and then tells its owner what it has seen. The owner rings when the cell differs from that,
//! which may be at once. Nothing tells of a death, so a waiter also looks again now and then.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use super::doorbell::{Ring, look_of};
use super::format::Cell;
use super::queue_file::QueueFile;
use super::watch::Watch;
use crate::model::ticket::{Entry, Until};
use crate::runtime::os::PerProcess;
use crate::runtime::watched::lock;
use crate::store::Wake;

/// An owner that exits as it releases may never get to our request.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
/// A process with many waiters has each look less often, so that they stay idle together.
const PAUSE_PER_WAITER: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Longer pauses end on a multiple of this, so that one wake-up of the thread serves many waiters.
const TICK_MILLIS: u32 = 100;

static POLLING: PerProcess<AtomicU32> = PerProcess::new();

/// The looks of one waiter.
struct Polls(Duration);

impl Polls {
    fn begin() -> Self {
        POLLING.get().fetch_add(1, Ordering::Relaxed);
        Self(FIRST_PAUSE)
    }

    async fn next(&mut self) {
        let end = UNIX_EPOCH.elapsed().unwrap_or_default() + self.0;
        let past_a_tick = if self.0 > USUAL_PAUSE { end.subsec_millis() % TICK_MILLIS } else { 0 };
        tokio::time::sleep(self.0 - Duration::from_millis(past_a_tick.into())).await;
        let longest =
            (PAUSE_PER_WAITER * POLLING.get().load(Ordering::Relaxed)).clamp(USUAL_PAUSE, LONGEST_PAUSE);
        self.0 = longest.min(self.0 * 4);
    }
}

impl Drop for Polls {
    fn drop(&mut self) {
        POLLING.get().fetch_sub(1, Ordering::Relaxed);
    }
}

impl QueueFile {
    pub(super) async fn wait(&self, tickets: &[Entry], until: Until) -> io::Result<Wake> {
        let watch = Watch::set(self, tickets)?;
        let mut polls = None;
        let mut must_ask = true;
        loop {
            let woken = watch.woken.notified();
            let mut others = match self.in_the_way(tickets, until)? {
                Ok(cells) => cells,
                Err(wake) => return Ok(wake),
            };
            others.retain(|cell| !self.will_announce(cell));
            if others.is_empty() {
                woken.await;
                continue;
            }
            for cell in others.iter().filter(|cell| must_ask && !cell.is_reservation()) {
                self.owner.doorbell.ask(self.key, cell);
            }
            must_ask = tokio::select! {
                biased;
                () = woken => true,
                () = polls.get_or_insert_with(Polls::begin).next() => false,
            };
        }
    }

    fn will_announce(&self, cell: &Cell) -> bool {
        cell.is_ticket() && cell.owner == self.owner.id() && !cell.is_reservation()
    }

    /// Wakes whoever watches a cell that has just been written.
    pub(super) fn announce(&self, cell: u32) {
        lock(&self.local).wake(cell);
        self.owner.doorbell.wake_watchers(self.key, cell);
    }

    pub(super) fn answer(&self, ring: &Ring) {
        let Some(watcher) = &ring.watcher else { return self.heed(ring.cell) };
        match self.read_cell(ring.cell) {
            Ok(Some(cell)) if self.will_announce(&cell) && look_of(&cell) == watcher.has_seen => {
                self.owner.doorbell.add_watcher(watcher.owner, self.key, ring.cell);
            }
            _ => self.owner.doorbell.wake(watcher.owner, self.key, ring.cell),
        }
    }
}
