//! Finding out what is ahead of a waiter, for a cost that does not grow with the queue.
//!
//! Siblings keep one [listing](crate::model::listing), in which they note their own moves. Of the other tickets, the
//! *strangers*, a waiter reads those on which its verdict rests and a few near them. If that leads it to others, it reads
//! more each time, until listing the queue again is cheaper.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::request::{End, Request};
use super::sessions::Sessions;
use super::siblings::Siblings;
use crate::model::rule::{self, Verdict};
use crate::model::ticket::{self, Entry};
use crate::store::Session;

/// How many of the nearest tickets of each kind are read at first, and by what factor that grows.
const NEAREST: usize = 2;
const GROWTH: usize = 8;
/// How many tickets are listed for the cost of reading one. The simulation's queues are short, and would never be read.
const LISTED_PER_READ: usize = if cfg!(test) { 1 } else { 8 };
/// With this few siblings, nearly all that a waiter last saw ahead of it has gone by the time that it wakes.
const FEW_SIBLINGS: usize = if cfg!(test) { 1 } else { 8 };

pub(super) struct Lookout<'a> {
    pub(super) sessions: &'a Sessions,
    pub(super) session: &'a dyn Session,
    pub(super) request: &'a Request,
    pub(super) siblings: &'a Siblings,
    /// With the share that it asks for.
    pub(super) own: Entry,
}

pub(super) struct Sight {
    /// As many of the tickets ahead as the rule needs.
    pub(super) ahead: Vec<Entry>,
    /// Whether a listing has just shown our own ticket with these ahead, so that it needs no other check.
    pub(super) is_fresh: bool,
}

/// What is known when a look begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Since {
    /// The queue has just been listed.
    Listing,
    /// The ticket has not waited yet. Its first wait ends at once if the listing is out of date.
    Joining,
    /// Something has become of the tickets that it waited on.
    Waking { is_first: bool },
}

impl Since {
    fn is_waking(self) -> bool {
        matches!(self, Self::Waking { .. })
    }
}

impl Lookout<'_> {
    pub(super) async fn look(&self, mut since: Since) -> Result<Sight, End> {
        let mut nearest = NEAREST;
        let mut read = BTreeSet::<Arc<str>>::new();
        loop {
            let Some(ahead) = self.siblings.listing(|listing| listing.ahead_of(&self.own, nearest)) else {
                // The listing may have been replaced by an older one, without the shares that were read.
                read.clear();
                since = self.list().await?;
                continue;
            };
            let is_unread = |ticket: &Entry| !read.contains(&ticket.id) && !self.siblings.has(ticket);
            let mut doubts = self.grounds(&ahead, since);
            doubts.retain(is_unread);
            if doubts.is_empty() {
                let is_fresh =
                    since == Since::Listing && !self.siblings.listing(|listing| listing.has_moved());
                return Ok(Sight { ahead, is_fresh });
            }
            let mut strangers = ahead;
            strangers.retain(|ticket| is_unread(ticket) && !self.session.may_leave_twin(ticket));
            if self.needs_listing(since, &doubts, strangers.len()) {
                since = self.list().await?;
                continue;
            }
            Box::pin(self.reread(&strangers)).await?;
            read.extend(strangers.into_iter().map(|ticket| ticket.id));
            nearest = nearest.saturating_mul(GROWTH);
        }
    }

    /// Those of `tickets` that still stand. The siblings learn of it too.
    pub(super) async fn reread(&self, tickets: &[Entry]) -> Result<Vec<Entry>, End> {
        let standing = self.session.reread(&self.request.name, tickets).await?;
        self.sessions.note_answer();
        for ticket in tickets.iter().filter(|ticket| !self.session.may_leave_twin(ticket)) {
            match ticket::position(&standing, ticket) {
                None => self.siblings.listing(|listing| listing.remove(ticket)),
                // A sibling knows its own share best.
                Some(_) if self.siblings.has(ticket) => {}
                Some(position) => self.siblings.listing(|listing| listing.update(&standing[position])),
            }
        }
        Ok(standing)
    }

    /// The tickets whose present state the verdict depends on.
    fn grounds(&self, ahead: &[Entry], since: Since) -> Vec<Entry> {
        let needs_claims = rule::needs_claims(ahead, self.own.mode);
        if !since.is_waking() && !needs_claims {
            return Vec::new();
        }
        let mut grounds = match rule::decide(ahead, &self.own) {
            Verdict::Granted => Vec::new(),
            Verdict::Mismatch(other) => vec![other.clone()],
            // A `try` must know of them all whether they are about to claim.
            Verdict::Wait(..) if self.request.terms.is_try && needs_claims => ahead.to_vec(),
            Verdict::Wait(tickets, _) => tickets.into_owned(),
            // It is to get the first members that are free now.
            Verdict::Claim(_) => ahead.iter().filter(|ticket| ticket.claim().is_some()).cloned().collect(),
        };
        grounds.retain(|ticket| since.is_waking() || ticket.mode.claims());
        grounds
    }

    /// Whether `doubts` are better settled by a listing than by so many `reads`.
    fn needs_listing(&self, since: Since, doubts: &[Entry], reads: usize) -> bool {
        let Since::Waking { is_first } = since else { return false };
        if doubts.iter().any(|ticket| self.session.may_leave_twin(ticket)) {
            return true;
        }
        if doubts.iter().all(|ticket| ticket.claim().is_some()) {
            // After a listing, these would have to be read all the same.
            return false;
        }
        let is_outdated = is_first && self.siblings.count() <= FEW_SIBLINGS;
        is_outdated || reads * LISTED_PER_READ >= self.siblings.listing(|listing| listing.len())
    }

    async fn list(&self) -> Result<Since, End> {
        Box::pin(self.siblings.list(self.session, &self.request.name)).await?;
        self.sessions.note_answer();
        let is_listed = self.siblings.listing(|listing| listing.get(&self.own).is_some());
        if is_listed { Ok(Since::Listing) } else { Err(End::Removed) }
    }
}
