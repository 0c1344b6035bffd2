//! What the tickets of one session on one lock know of each other.
//!
//! They stand in the service's queue like any others, so nothing here decides order. It only spares
//! requests: siblings share one listing, sleep on each other in memory, and hand over without waiting for
//! the delete.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::ticket_state::TicketState;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{self, Entry, Mode};
use crate::runtime::watched::{Watched, lock};
use crate::store::{Session, Wake};

#[derive(Default)]
pub(super) struct SiblingsByName(Mutex<BTreeMap<Name, Arc<Siblings>>>);

#[derive(Default)]
pub(super) struct Siblings {
    known: Mutex<Known>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    tickets: BTreeMap<(u64, Arc<str>), Arc<Sibling>>,
    /// Tickets that have not reached the front, with or without a ticket yet.
    waiting: usize,
    listing: Option<Arc<[Entry]>>,
    listings_begun: u64,
    /// Which of those `listing` came from.
    listing_number: u64,
    /// The latest ticket known to have been released with all before it done.
    cleared: Option<Arc<str>>,
}

pub(super) struct Sibling {
    pub(super) entry: Entry,
    pub(super) state: Arc<TicketState>,
    progress: Watched<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Waiting,
    Front,
    Cleared,
    Gone,
}

/// One ticket among its siblings, from before it is made until it is deleted.
pub(super) struct Registration<'a> {
    by_name: &'a SiblingsByName,
    name: &'a Name,
    pub(super) siblings: Arc<Siblings>,
    sibling: Option<Arc<Sibling>>,
    pub(super) at_front: bool,
}

impl SiblingsByName {
    pub(super) fn register<'a>(&'a self, name: &'a Name) -> Registration<'a> {
        let siblings = lock(&self.0).entry(name.clone()).or_default().clone();
        lock(&siblings.known).waiting += 1;
        Registration { by_name: self, name, siblings, sibling: None, at_front: false }
    }

    /// Every ticket of the session that has been made.
    pub(super) fn states(&self) -> Vec<Arc<TicketState>> {
        let states = |siblings: &Arc<Siblings>| {
            Vec::from_iter(lock(&siblings.known).tickets.values().map(|sibling| sibling.state.clone()))
        };
        lock(&self.0).values().flat_map(states).collect()
    }
}

impl Siblings {
    pub(super) fn remember(&self, listing: Vec<Entry>) -> Arc<[Entry]> {
        let mut known = lock(&self.known);
        known.listing_number = 0;
        known.listing.insert(listing.into()).clone()
    }

    pub(super) fn last_listing(&self) -> Option<Arc<[Entry]>> {
        lock(&self.known).listing.clone()
    }

    /// A listing begun after this call. Siblings that ask together share one.
    pub(super) async fn read(&self, session: &dyn Session, name: &Name) -> Result<Arc<[Entry]>> {
        let begun_before = lock(&self.known).listings_begun;
        let _turn = self.reading.lock().await;
        let number = {
            let mut known = lock(&self.known);
            if let Some(listing) = known.listing.as_ref().filter(|_| known.listing_number > begun_before) {
                return Ok(listing.clone());
            }
            known.listings_begun += 1;
            known.listings_begun
        };
        let listing = self.remember(session.list(name).await?);
        lock(&self.known).listing_number = number;
        Ok(listing)
    }

    pub(super) fn sibling(&self, entry: &Entry) -> Option<Arc<Sibling>> {
        lock(&self.known).tickets.get(&key(entry)).cloned()
    }

    /// The nearest sibling ahead of `entry`, unless it has reached the front.
    pub(super) fn waiting_ahead_of(&self, entry: &Entry) -> Option<Arc<Sibling>> {
        let nearest = lock(&self.known).tickets.range(..key(entry)).next_back()?.1.clone();
        nearest.progress.read(|progress| *progress == Progress::Waiting).then_some(nearest)
    }

    /// Whether the last sibling will be in the way of a new ticket.
    pub(super) fn end_with_rival(&self, mode: Mode) -> bool {
        let last = lock(&self.known).tickets.values().next_back().cloned();
        last.is_some_and(|sibling| sibling.blocks(mode))
    }

    pub(super) fn note_cleared(&self, entry: &Entry) {
        lock(&self.known).cleared = Some(entry.id.clone());
    }

    pub(super) fn is_cleared(&self, entry: &Entry) -> bool {
        lock(&self.known).cleared.as_ref() == Some(&entry.id)
    }
}

impl Sibling {
    pub(super) fn blocks(&self, mode: Mode) -> bool {
        self.entry.mode.conflicts_with(mode) && !self.state.is_leaving()
    }

    pub(super) async fn done_waiting(&self) {
        self.progress.when(|progress| *progress != Progress::Waiting).await;
    }

    pub(super) async fn left(&self) -> Wake {
        self.progress.when(|progress| matches!(progress, Progress::Cleared | Progress::Gone)).await;
        self.progress
            .read(|progress| if *progress == Progress::Cleared { Wake::Cleared } else { Wake::Changed })
    }
}

impl Registration<'_> {
    pub(super) fn is_only_waiter(&self) -> bool {
        lock(&self.siblings.known).waiting == 1
    }

    pub(super) fn stand(&mut self, entry: &Entry, state: &Arc<TicketState>) {
        let progress = Watched::new(Progress::Waiting);
        let sibling = Arc::new(Sibling { entry: entry.clone(), state: state.clone(), progress });
        lock(&self.siblings.known).tickets.insert(key(entry), sibling.clone());
        self.sibling = Some(sibling);
    }

    pub(super) fn reach_front(&mut self) {
        self.at_front = true;
        lock(&self.siblings.known).waiting -= 1;
        self.sibling.iter().for_each(|sibling| sibling.progress.set(Progress::Front));
    }

    /// Lets the next sibling in now. Only for an exclusive ticket at the front whose hold has ended.
    pub(super) fn clear(&self) {
        if let Some(sibling) = &self.sibling {
            self.siblings.note_cleared(&sibling.entry);
            sibling.progress.set(Progress::Cleared);
        }
    }

    /// Whether the very next ticket is known to be an exclusive sibling, so that no other session waits
    /// on this one.
    pub(super) fn is_followed_by_sibling(&self) -> bool {
        let Some(own) = self.sibling.as_ref().map(|sibling| &sibling.entry) else { return false };
        let known = lock(&self.siblings.known);
        let Some((_, next)) = known.tickets.range(key(own)..).nth(1) else { return false };
        let listed_next =
            known.listing.as_ref().and_then(|queue| queue.get(ticket::position(queue, own)? + 1));
        next.entry.mode == Mode::Exclusive
            && (next.entry.sequence == own.sequence + 1
                || listed_next.is_some_and(|at| at.id == next.entry.id))
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.siblings.known).waiting -= usize::from(!self.at_front);
        if let Some(sibling) = &self.sibling {
            lock(&self.siblings.known).tickets.remove(&key(&sibling.entry));
            sibling.progress.update(|progress| {
                if *progress != Progress::Cleared {
                    *progress = Progress::Gone;
                }
            });
        }
        let mut by_name = lock(&self.by_name.0);
        let known = lock(&self.siblings.known);
        if known.waiting == 0 && known.tickets.is_empty() {
            by_name.remove(self.name);
        }
    }
}

fn key(entry: &Entry) -> (u64, Arc<str>) {
    (entry.sequence, entry.id.clone())
}
