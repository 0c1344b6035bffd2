//! A ticket as the queue rule sees it. All but its share is fixed when the ticket is made, and is kept
//! where an outside write cannot change it.

use std::sync::Arc;

pub(crate) use super::pool::MAX_SLOTS;
use super::pool::{List, Share};

/// How a ticket shares the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// With nobody. Another client's ticket of an unknown kind counts as this.
    Exclusive,
    /// With other shared tickets.
    Shared,
    /// With other slot tickets, up to this many in all.
    Slots(u32),
    /// With pool and slot tickets that have other members. It takes named members, or several slots.
    Pool,
}

impl Mode {
    /// Whether such a ticket holds by claiming members.
    pub(crate) fn claims(self) -> bool {
        matches!(self, Self::Slots(_) | Self::Pool)
    }

    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        !(self.claims() && other.claims() || (self, other) == (Self::Shared, Self::Shared))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Tells this ticket from every other that the lock has had or will have.
    pub(crate) id: Arc<str>,
    /// The place in the queue. Only other clients' tickets can share one.
    pub(crate) sequence: u64,
    pub(crate) mode: Mode,
    /// `None` also stands for one that was not read or cannot be. A list never changes, nor does a claim.
    pub(crate) share: Option<Arc<Share>>,
}

impl Entry {
    /// What it draws from, if that is known.
    pub(crate) fn list(&self) -> Option<List> {
        match self.mode {
            Mode::Slots(count) => Some(List::Slots(count)),
            _ => self.share.as_ref().map(|share| share.list.clone()),
        }
    }

    pub(crate) fn claim(&self) -> Option<&[u32]> {
        self.share.as_ref()?.claim.as_deref()
    }

    /// The lowest slot that it has claimed.
    pub(crate) fn slot(&self) -> Option<u32> {
        self.list()?.count().and(self.claim()?.first().copied())
    }

    pub(crate) fn members(&self) -> Vec<String> {
        self.share.as_deref().map(Share::members).unwrap_or_default()
    }

    pub(crate) fn with_claim(&self, places: Vec<u32>) -> Self {
        let share = self.list().map(|list| Share { list, take: places.len() as u32, claim: Some(places) });
        Self { share: share.map(Arc::new), ..self.clone() }
    }
}

/// What others can ask of a ticket's owner, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Plea {
    /// Leave if you still wait: a newer request has come.
    GiveWay,
    /// Leave: the work that you hold the lock for is done.
    Release,
    Revoke,
}

/// What a waiter needs of the tickets that it waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    Gone,
    /// Gone, or showing a readable claim.
    Claimed,
}

/// Where `ticket` is in a queue sorted by sequence.
pub(crate) fn position(queue: &[Entry], ticket: &Entry) -> Option<usize> {
    let first = queue.partition_point(|entry| entry.sequence < ticket.sequence);
    let mut equals = queue[first..].iter().take_while(|entry| entry.sequence == ticket.sequence);
    equals.position(|entry| entry.id == ticket.id).map(|offset| first + offset)
}
