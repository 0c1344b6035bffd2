//! A ticket as the queue rule sees it. All but the slot is fixed when the ticket is made, and is kept
//! where an outside write cannot change it.

use std::sync::Arc;

/// The most slots that a lock can have.
pub(crate) const MAX_SLOTS: u32 = 4096;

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
}

impl Mode {
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        !matches!((self, other), (Self::Shared, Self::Shared) | (Self::Slots(_), Self::Slots(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Tells this ticket from every other that the lock has had or will have.
    pub(crate) id: Arc<str>,
    /// The place in the queue. Only other clients' tickets can share one.
    pub(crate) sequence: u64,
    pub(crate) mode: Mode,
    /// `None` also stands for a claim that was not read or cannot be. A claim never changes.
    pub(crate) slot: Option<u32>,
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
