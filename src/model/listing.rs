//! A queue as it was once listed, and what has been learnt of it since.
//!
//! Nothing can get ahead of a ticket, so a listing that shows one serves it for as long as it waits. The tickets are
//! kept by kind, so that the few which the rule needs are found without passing the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::pool::{List, Share};
use super::ticket::{self, Entry, Mode};

#[derive(Default)]
pub(crate) struct Listing {
    /// By rising sequence, those that have gone too.
    tickets: Vec<Entry>,
    groups: Vec<Group>,
}

/// The tickets of one kind that may still stand, by their positions. It is never empty.
struct Group {
    kind: Kind,
    positions: BTreeSet<usize>,
}

/// Of two tickets of one kind, either both are in a third's way or neither is.
#[derive(PartialEq)]
struct Kind {
    mode: Mode,
    has_claim: bool,
    list: Option<List>,
}

impl Kind {
    fn of(ticket: &Entry) -> Self {
        Self { mode: ticket.mode, has_claim: ticket.claim().is_some(), list: ticket.list() }
    }

    /// How many of the first can affect which members are left: all that may get one, and the first that cannot.
    fn first_few(&self) -> usize {
        if self.has_claim {
            return usize::MAX;
        }
        self.list.as_ref().map_or(0, List::len) as usize + 1
    }
}

impl Listing {
    pub(crate) fn new(tickets: Vec<Entry>) -> Self {
        let mut listing = Self { tickets, groups: Vec::new() };
        for position in 0..listing.tickets.len() {
            listing.group(position);
        }
        listing
    }

    /// How many tickets may still stand.
    pub(crate) fn len(&self) -> usize {
        self.groups.iter().map(|group| group.positions.len()).sum()
    }

    /// Whether any ticket has been found gone since the queue was listed.
    pub(crate) fn has_moved(&self) -> bool {
        self.len() < self.tickets.len()
    }

    /// `ticket` with its share, as far as that is known.
    pub(crate) fn get(&self, ticket: &Entry) -> Option<&Entry> {
        Some(&self.tickets[ticket::position(&self.tickets, ticket)?])
    }

    /// The ticket that was listed just behind this one.
    pub(crate) fn behind(&self, ticket: &Entry) -> Option<&Entry> {
        self.tickets.get(ticket::position(&self.tickets, ticket)? + 1)
    }

    /// Some of the tickets ahead of `own`, on which the rule says what it would on them all. They include the `nearest`
    /// of each kind that can be in its way. `None` means that `own` was not listed.
    pub(crate) fn ahead_of(&self, own: &Entry, nearest: usize) -> Option<Vec<Entry>> {
        let end = ticket::position(&self.tickets, own)?;
        let mut picked = Vec::<usize>::new();
        for Group { kind, positions } in &self.groups {
            let ahead = positions.range(..end);
            if own.mode.claims() {
                picked.extend(ahead.clone().take(kind.first_few()));
            }
            if own.mode.claims() || own.mode.conflicts_with(kind.mode) {
                picked.extend(ahead.rev().take(nearest));
            }
        }
        picked.sort_unstable();
        picked.dedup();
        Some(picked.into_iter().map(|position| self.tickets[position].clone()).collect())
    }

    /// Takes in the share of a ticket, unless that is known to have gone.
    pub(crate) fn update(&mut self, ticket: &Entry) {
        if let Some(position) = ticket::position(&self.tickets, ticket)
            && self.ungroup(position)
        {
            self.tickets[position].share = ticket.share.clone();
            self.group(position);
        }
    }

    pub(crate) fn remove(&mut self, ticket: &Entry) {
        if let Some(position) = ticket::position(&self.tickets, ticket) {
            self.ungroup(position);
        }
    }

    /// Removes a ticket and all that are ahead of it.
    pub(crate) fn remove_through(&mut self, ticket: &Entry) {
        let Some(last) = ticket::position(&self.tickets, ticket) else { return };
        for group in &mut self.groups {
            while group.positions.first().is_some_and(|&first| first <= last) {
                group.positions.pop_first();
            }
        }
        self.groups.retain(|group| !group.positions.is_empty());
    }

    fn group(&mut self, position: usize) {
        let ticket = &mut self.tickets[position];
        let kind = Kind::of(ticket);
        let Some(group) = self.groups.iter_mut().find(|group| group.kind == kind) else {
            self.groups.push(Group { kind, positions: BTreeSet::from([position]) });
            return;
        };
        group.positions.insert(position);
        // Each ticket that is read brings its own copy of the list, which can be large.
        if let (Some(share), Some(list @ List::Named(_))) = (&mut ticket.share, &group.kind.list) {
            *share = Arc::new(Share { list: list.clone(), take: share.take, claim: share.claim.clone() });
        }
    }

    /// Returns whether it was in a group.
    fn ungroup(&mut self, position: usize) -> bool {
        let Some(index) = self.groups.iter_mut().position(|group| group.positions.remove(&position)) else {
            return false;
        };
        if self.groups[index].positions.is_empty() {
            self.groups.swap_remove(index);
        }
        true
    }
}
