//! What the tickets of one session on one lock know of each other.
//!
//! They stand in the service's queue like any others, so nothing here decides order. It only spares
//! requests: siblings share one listing, sleep on each other in memory, and hand over without waiting for
//! the delete.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use super::ticket_state::TicketState;
use crate::model::error::Result;
use crate::model::listing::Listing;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Mode, Until};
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
    listing: Listing,
    listings_begun: u64,
    /// Which of those `listing` came from.
    listing_number: u64,
}

pub(super) struct Sibling {
    /// With the share that it asks for.
    entry: Entry,
    /// The same with its claim, once that is written.
    claimed: OnceLock<Entry>,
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
    /// Puts a listing in place of the last, whose shares still hold.
    pub(super) fn remember(&self, mut queue: Vec<Entry>) {
        let mut known = lock(&self.known);
        for ticket in queue.iter_mut().filter(|ticket| ticket.mode.claims()) {
            let earlier = match known.tickets.get(&key(ticket)) {
                Some(sibling) => Some(sibling.claimed.get().unwrap_or(&sibling.entry)),
                None => known.listing.get(ticket).filter(|_| ticket.share.is_none()),
            };
            if let Some(earlier) = earlier {
                ticket.share = earlier.share.clone();
            }
        }
        known.listing = Listing::new(queue);
        known.listing_number = 0;
    }

    pub(super) fn listing<R>(&self, work: impl FnOnce(&mut Listing) -> R) -> R {
        work(&mut lock(&self.known).listing)
    }

    /// Gets a listing that was begun after this call. Siblings that ask together share one.
    pub(super) async fn list(&self, session: &dyn Session, name: &Name) -> Result<()> {
        let begun_before = lock(&self.known).listings_begun;
        let _turn = self.reading.lock().await;
        let number = {
            let mut known = lock(&self.known);
            if known.listing_number > begun_before {
                return Ok(());
            }
            known.listings_begun += 1;
            known.listings_begun
        };
        self.remember(session.list(name).await?);
        lock(&self.known).listing_number = number;
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.known).tickets.len()
    }

    pub(super) fn has(&self, entry: &Entry) -> bool {
        lock(&self.known).tickets.contains_key(&key(entry))
    }

    pub(super) fn sibling(&self, entry: &Entry) -> Option<Arc<Sibling>> {
        lock(&self.known).tickets.get(&key(entry)).cloned()
    }

    /// The nearest sibling that `own` cannot pass, unless it has reached the front. For a ticket that claims, that is
    /// one with the same list: another may wait for other members, and an error about a count should not wait.
    pub(super) fn waiting_ahead_of(&self, own: &Entry) -> Option<Arc<Sibling>> {
        let list = own.list();
        let known = lock(&self.known);
        let mut ahead = known.tickets.range(..key(own)).map(|(_, sibling)| sibling);
        let nearest = ahead.rfind(|sibling| list.is_none() || sibling.entry.list() == list)?;
        nearest.progress.read(|progress| *progress == Progress::Waiting).then(|| nearest.clone())
    }

    /// Whether the last sibling will be in the way of a new ticket.
    pub(super) fn end_with_rival(&self, mode: Mode) -> bool {
        let last = lock(&self.known).tickets.values().next_back().cloned();
        last.is_some_and(|sibling| sibling.blocks(mode))
    }
}

impl Sibling {
    pub(super) fn blocks(&self, mode: Mode) -> bool {
        self.entry.mode.conflicts_with(mode) && !self.state.is_leaving()
    }

    pub(super) async fn done_waiting(&self) {
        self.progress.when(|progress| *progress != Progress::Waiting).await;
    }

    /// Sleeps until it is as `until` says, or is a sibling no more.
    pub(super) async fn moved(&self, until: Until) -> Wake {
        match until {
            Until::Claimed => self.done_waiting().await,
            Until::Gone => {
                self.progress.when(|progress| matches!(progress, Progress::Cleared | Progress::Gone)).await
            }
        }
        self.progress
            .read(|progress| if *progress == Progress::Cleared { Wake::Cleared } else { Wake::Changed })
    }
}

impl Registration<'_> {
    pub(super) fn is_only_waiter(&self) -> bool {
        lock(&self.siblings.known).waiting == 1
    }

    pub(super) fn stand(&mut self, entry: Entry, state: &Arc<TicketState>) {
        let mut known = lock(&self.siblings.known);
        // A listing may have shown it before its maker knew of it.
        known.listing.update(&entry);
        let progress = Watched::new(Progress::Waiting);
        let sibling = Arc::new(Sibling { entry, claimed: OnceLock::new(), state: state.clone(), progress });
        known.tickets.insert(key(&sibling.entry), sibling.clone());
        self.sibling = Some(sibling);
    }

    /// `granted` is the ticket with any claim.
    pub(super) fn reach_front(&mut self, granted: &Entry) {
        self.at_front = true;
        lock(&self.siblings.known).waiting -= 1;
        let Some(sibling) = &self.sibling else { return };
        if granted.mode.claims() {
            sibling.claimed.get_or_init(|| granted.clone());
            self.siblings.listing(|listing| listing.update(granted));
        }
        sibling.progress.set(Progress::Front);
    }

    /// Lets the next sibling in now. Only for an exclusive ticket at the front whose hold has ended.
    pub(super) fn clear(&self) {
        if let Some(sibling) = &self.sibling {
            self.siblings.listing(|listing| listing.remove_through(&sibling.entry));
            sibling.progress.set(Progress::Cleared);
        }
    }

    /// Tells the siblings that the store no longer has the ticket. Without this, they go on to ask the store.
    pub(super) fn note_deleted(&self) {
        if let Some(sibling) = &self.sibling {
            self.siblings.listing(|listing| listing.remove(&sibling.entry));
        }
    }

    /// Whether the very next ticket is known to be an exclusive sibling, so that no other session waits
    /// on this one.
    pub(super) fn is_followed_by_sibling(&self) -> bool {
        let Some(own) = self.sibling.as_ref().map(|sibling| &sibling.entry) else { return false };
        let known = lock(&self.siblings.known);
        let Some((_, next)) = known.tickets.range(key(own)..).nth(1) else { return false };
        let listed_next = known.listing.behind(own);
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
