//! What the tickets of one session on one lock know of each other.
//!
//! They stand in the service's queue like any others, so nothing here decides order. It only spares
//! requests: siblings share one listing, sleep on each other in memory, and hand over without waiting for
//! the delete.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::ticket_state::Place;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{self, Entry, Mode};
use crate::runtime::watched::{Watched, lock};
use crate::store::{Session, Wake};

#[derive(Default)]
pub(super) struct Lines(Mutex<BTreeMap<Name, Arc<Line>>>);

#[derive(Default)]
pub(super) struct Line {
    state: Mutex<State>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    siblings: BTreeMap<(u64, Arc<str>), Arc<Sibling>>,
    /// Members that have not reached the front, with or without a ticket yet.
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
    pub(super) place: Arc<Place>,
    progress: Watched<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Waiting,
    Front,
    Cleared,
    Gone,
}

/// One ticket's membership of its line, from before it is made until it is deleted.
pub(super) struct Member<'a> {
    lines: &'a Lines,
    name: &'a Name,
    pub(super) line: Arc<Line>,
    sibling: Option<Arc<Sibling>>,
    pub(super) at_front: bool,
}

impl Lines {
    pub(super) fn arrive<'a>(&'a self, name: &'a Name) -> Member<'a> {
        let line = lock(&self.0).entry(name.clone()).or_default().clone();
        lock(&line.state).waiting += 1;
        Member { lines: self, name, line, sibling: None, at_front: false }
    }
}

impl Line {
    pub(super) fn remember(&self, listing: Vec<Entry>) -> Arc<[Entry]> {
        let mut state = lock(&self.state);
        state.listing_number = 0;
        state.listing.insert(listing.into()).clone()
    }

    pub(super) fn last_listing(&self) -> Option<Arc<[Entry]>> {
        lock(&self.state).listing.clone()
    }

    /// A listing begun after this call. Siblings that ask together share one.
    pub(super) async fn read(&self, session: &dyn Session, name: &Name) -> Result<Arc<[Entry]>> {
        let begun_before = lock(&self.state).listings_begun;
        let _turn = self.reading.lock().await;
        let number = {
            let mut state = lock(&self.state);
            if let Some(listing) = state.listing.as_ref().filter(|_| state.listing_number > begun_before) {
                return Ok(listing.clone());
            }
            state.listings_begun += 1;
            state.listings_begun
        };
        let listing = self.remember(session.list(name).await?);
        lock(&self.state).listing_number = number;
        Ok(listing)
    }

    pub(super) fn sibling(&self, entry: &Entry) -> Option<Arc<Sibling>> {
        lock(&self.state).siblings.get(&key(entry)).cloned()
    }

    /// The nearest sibling ahead of `entry`, unless it has reached the front.
    pub(super) fn waiting_ahead_of(&self, entry: &Entry) -> Option<Arc<Sibling>> {
        let nearest = lock(&self.state).siblings.range(..key(entry)).next_back()?.1.clone();
        nearest.progress.read(|progress| *progress == Progress::Waiting).then_some(nearest)
    }

    /// Whether the last sibling will be in the way of a new ticket.
    pub(super) fn ends_with_rival(&self, mode: Mode) -> bool {
        let last = lock(&self.state).siblings.values().next_back().cloned();
        last.is_some_and(|sibling| sibling.blocks(mode))
    }

    pub(super) fn note_cleared(&self, entry: &Entry) {
        lock(&self.state).cleared = Some(entry.id.clone());
    }

    pub(super) fn is_cleared(&self, entry: &Entry) -> bool {
        lock(&self.state).cleared.as_ref() == Some(&entry.id)
    }
}

impl Sibling {
    pub(super) fn blocks(&self, mode: Mode) -> bool {
        self.entry.mode.conflicts_with(mode) && !self.place.is_leaving()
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

impl Member<'_> {
    pub(super) fn is_only_waiter(&self) -> bool {
        lock(&self.line.state).waiting == 1
    }

    pub(super) fn stand(&mut self, entry: &Entry, place: &Arc<Place>) {
        let progress = Watched::new(Progress::Waiting);
        let sibling = Arc::new(Sibling { entry: entry.clone(), place: place.clone(), progress });
        lock(&self.line.state).siblings.insert(key(entry), sibling.clone());
        self.sibling = Some(sibling);
    }

    pub(super) fn reach_front(&mut self) {
        self.at_front = true;
        lock(&self.line.state).waiting -= 1;
        self.sibling.iter().for_each(|sibling| sibling.progress.set(Progress::Front));
    }

    /// Lets the next sibling in now. Only for an exclusive ticket at the front whose hold has ended.
    pub(super) fn clear(&self) {
        if let Some(sibling) = &self.sibling {
            self.line.note_cleared(&sibling.entry);
            sibling.progress.set(Progress::Cleared);
        }
    }

    /// Whether the very next ticket is known to be an exclusive sibling, so that no other session waits
    /// on this one.
    pub(super) fn is_followed_by_sibling(&self) -> bool {
        let Some(own) = self.sibling.as_ref().map(|sibling| &sibling.entry) else { return false };
        let state = lock(&self.line.state);
        let Some((_, next)) = state.siblings.range(key(own)..).nth(1) else { return false };
        let listed_next =
            state.listing.as_ref().and_then(|queue| queue.get(ticket::position(queue, own)? + 1));
        next.entry.mode == Mode::Exclusive
            && (next.entry.sequence == own.sequence + 1
                || listed_next.is_some_and(|at| at.id == next.entry.id))
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        lock(&self.line.state).waiting -= usize::from(!self.at_front);
        if let Some(sibling) = &self.sibling {
            lock(&self.line.state).siblings.remove(&key(&sibling.entry));
            sibling.progress.update(|progress| {
                if *progress != Progress::Cleared {
                    *progress = Progress::Gone;
                }
            });
        }
        let mut lines = lock(&self.lines.0);
        let state = lock(&self.line.state);
        if state.waiting == 0 && state.siblings.is_empty() {
            lines.remove(self.name);
        }
    }
}

fn key(entry: &Entry) -> (u64, Arc<str>) {
    (entry.sequence, entry.id.clone())
}
