//! Waiting on other tickets, and waking those who wait on ours.
//!
//! A watch is a lock on the watcher's byte in the cell's area, so it needs no latch, any number can share
//! a cell, and it goes with its process. A watcher locks and then reads; a writer writes and then looks for
//! locks. One of the two always sees the other.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::select_all;
use smallvec::{SmallVec, smallvec};
use tokio::sync::Notify;

use super::format::{self, OWNERS, State};
use super::latch::Pauses;
use super::queue_file::QueueFile;
use crate::model::ticket::{Entry, Until};
use crate::runtime::os::linux::{self, Hold};
use crate::runtime::watched::lock;
use crate::store::Wake;

/// The most owners whose pipes one waiter keeps open. It polls for the death of any more.
const MOST_PEERS: usize = 128;

struct Watch<'a> {
    queue: &'a QueueFile,
    cell: Option<u32>,
    woken: Arc<Notify>,
}

impl<'a> Watch<'a> {
    fn set(queue: &'a QueueFile, cell: Option<u32>) -> io::Result<Self> {
        let watch = Self { queue, cell, woken: lock(&queue.local).watches.entry(cell).or_default().clone() };
        linux::set_lock(&queue.file, watch.byte(), Hold::Shared)?;
        Ok(watch)
    }

    fn byte(&self) -> Range<u64> {
        format::byte_of(self.queue.owner.id(), format::watchers(self.cell))
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // The other reference is the map's.
        if Arc::strong_count(&self.woken) == 2 {
            lock(&self.queue.local).watches.remove(&self.cell);
            let _ = linux::set_lock(&self.queue.file, self.byte(), Hold::None);
        }
    }
}

impl QueueFile {
    pub(super) async fn wait(&self, tickets: &[Entry], until: Until) -> io::Result<Wake> {
        let only = if let [only] = tickets { format::cell_of(only) } else { None };
        let watch = Watch::set(self, only)?;
        let (mut pauses, mut hung_up, mut owner_count) = (Pauses::new(), false, 0);
        loop {
            let woken = watch.woken.notified();
            let mut owners = match self.owners_in_the_way(tickets, until)? {
                Ok(owners) => owners,
                Err(wake) => return Ok(wake),
            };
            owners.remove(&self.owner.id());
            // The one that has hung up may have left a reservation.
            hung_up &= std::mem::replace(&mut owner_count, owners.len()) == owners.len();
            let peers: Vec<_> =
                owners.iter().take(MOST_PEERS).flat_map(|&owner| self.owner.pipe.peer(owner)).collect();
            let poll = hung_up || peers.len() < owners.len();
            tokio::select! {
                biased;
                () = woken => {}
                () = pauses.sleep(), if poll => {}
                _ = async { select_all(peers.iter().map(|peer| Box::pin(peer.hung_up()))).await },
                    if !hung_up && !peers.is_empty() => hung_up = true,
            }
        }
    }

    /// The owners on whose life `tickets` depend, or why there is no more need to wait.
    fn owners_in_the_way(&self, tickets: &[Entry], until: Until) -> io::Result<Result<BTreeSet<u64>, Wake>> {
        if self.is_detached() || tickets.is_empty() {
            return Ok(Err(Wake::Changed));
        }
        let mut cells = Vec::new();
        for ticket in tickets {
            match self.find(ticket)? {
                Some(cell) if cell.state == State::Cleared && tickets.len() == 1 => {
                    return Ok(Err(Wake::Cleared));
                }
                Some(cell) if cell.is_ticket() && (until == Until::Gone || cell.slot.is_none()) => {
                    cells.push(cell)
                }
                _ => return Ok(Err(Wake::Changed)),
            }
        }
        let standing = self.roll().keep_standing(cells)?;
        if standing.len() < tickets.len() {
            return Ok(Err(Wake::Changed));
        }
        Ok(Ok(standing.iter().filter(|cell| !cell.is_reservation()).map(|cell| cell.owner).collect()))
    }

    /// Wakes whoever watches a cell that has just been written.
    pub(super) fn announce(&self, cell: u32) {
        lock(&self.local).wake(cell);
        // The kernel shows one lock at a time, in no order, so each find splits what is left to search.
        let any = format::watchers(None);
        let this = format::watchers(Some(cell));
        let mut ranges: SmallVec<[_; 4]> =
            if any.end == this.start { smallvec![any.start..this.end] } else { smallvec![any, this] };
        while let Some(range) = ranges.pop() {
            let Ok(Some(found)) = linux::find_lock(&self.file, range.clone()) else { continue };
            if found.end == found.start + 1 {
                self.owner.pipe.wake(found.start % OWNERS, self.key, cell);
                ranges.extend(
                    [range.start..found.start, found.end..range.end].into_iter().filter(|r| !r.is_empty()),
                );
            }
        }
    }
}
