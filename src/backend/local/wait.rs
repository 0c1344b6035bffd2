//! Waiting on other tickets on Linux, and waking those who wait on ours.
//!
//! A watch is a lock on the watcher's byte in the cell's area, so it needs no latch, any number can share
//! a cell, and it goes with its process. A watcher locks and then reads; a writer writes and then looks for
//! locks. One of the two always sees the other.

use std::collections::BTreeSet;
use std::io;

use futures_util::future::select_all;

use super::doorbell::Ring;
use super::latch::Pauses;
use super::marks;
use super::queue_file::QueueFile;
use super::watch::Watch;
use crate::model::ticket::{Entry, Until};
use crate::runtime::watched::lock;
use crate::store::Wake;

/// The most owners whose pipes one waiter keeps open. It polls for the death of any more.
const MOST_PEERS: usize = 128;

impl QueueFile {
    pub(super) async fn wait(&self, tickets: &[Entry], until: Until) -> io::Result<Wake> {
        let watch = Watch::set(self, tickets)?;
        let (mut pauses, mut hung_up, mut owner_count) = (Pauses::new(), false, 0);
        loop {
            let woken = watch.woken.notified();
            let cells = match self.in_the_way(tickets, until)? {
                Ok(cells) => cells,
                Err(wake) => return Ok(wake),
            };
            let mortal = cells.iter().filter(|cell| !cell.is_reservation());
            let mut owners = BTreeSet::from_iter(mortal.map(|cell| cell.owner));
            owners.remove(&self.owner.id());
            // The one that has hung up may have left a reservation.
            hung_up &= std::mem::replace(&mut owner_count, owners.len()) == owners.len();
            let peers: Vec<_> =
                owners.iter().take(MOST_PEERS).flat_map(|&owner| self.owner.doorbell.peer(owner)).collect();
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

    /// Wakes whoever watches a cell that has just been written.
    pub(super) fn announce(&self, cell: u32) {
        lock(&self.local).wake(cell);
        marks::find_watchers(&self.file, cell, |watcher| self.owner.doorbell.wake(watcher, self.key, cell));
    }

    pub(super) fn answer(&self, ring: &Ring) {
        self.heed(ring.cell);
    }
}
