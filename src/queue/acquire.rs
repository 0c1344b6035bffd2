//! The acquire loop: look at the queue, ask the rule, wait on what it names, and look again.
//!
//! A ticket reaches the front on one of two proofs: every conflict that a listing showed ahead of it has gone, or the
//! last of them was released by its exclusive holder. Unless that listing is fresh, the ticket is also checked to stand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::select_all;

use super::lookout::{Lookout, Sight, Since};
use super::rank;
use super::request::{self, End, Request};
use super::sessions::Sessions;
use super::siblings::Siblings;
use crate::model::data::{self, Newness, Note};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::rule::{self, Verdict};
use crate::model::ticket::{self, Entry, Plea, Until};
use crate::runtime::Moment;
use crate::store::{OwnTicket, Session, View, Wake};

/// How long a `try` that has a free slot waits for the tickets ahead to claim theirs.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);
/// Wake-ups that change nothing are slowed to this pace, so that odd data cannot make a waiter spin.
const IDLE_PACE: Duration = Duration::from_millis(25);

pub(super) struct Waiter<'a> {
    pub(super) sessions: &'a Sessions,
    pub(super) session: &'a dyn Session,
    pub(super) request: &'a Request,
    pub(super) own: &'a dyn OwnTicket,
    pub(super) siblings: &'a Siblings,
    /// Set once another ticket is seen to be in the way.
    pub(super) held_up: &'a AtomicBool,
}

impl Waiter<'_> {
    /// Waits until the ticket may hold the lock, and returns it with any claim.
    pub(super) async fn reach_front(&self, view: View) -> Result<Entry, End> {
        let Self { sessions, session, request, siblings, .. } = *self;
        let lookout = Lookout { sessions, session, request, siblings, own: request.entry_of(self.own) };
        let own = &lookout.own;
        let mut sight = self.first_sight(&lookout, view).await?;
        let mut pace = Pace::default();
        let mut is_first = true;
        loop {
            match rule::decide(&sight.ahead, own) {
                Verdict::Granted if sight.is_fresh => return Ok(own.clone()),
                Verdict::Granted => return self.verify(own, Wake::Changed).await,
                Verdict::Claim(places) => return self.claim(own.with_claim(places)).await,
                Verdict::Mismatch(other) => Box::pin(self.refuse_if_standing(&lookout, other)).await?,
                Verdict::Wait(tickets, until) => {
                    self.note_wait(&tickets);
                    pace.keep(&tickets, sessions.runtime.now()).await;
                    let deadline = self.deadline(&sight.ahead, own);
                    let wake = match self.before(deadline, self.wait(&tickets, until)).await {
                        Some(wake) => wake?,
                        None => Box::pin(self.refuse_if_busy(&lookout, &tickets, until)).await?,
                    };
                    if wake == Wake::Cleared {
                        siblings.listing(|listing| listing.remove_through(&tickets[0]));
                        if !own.mode.claims() {
                            return self.verify(own, wake).await;
                        }
                    }
                }
            }
            sight = Box::pin(lookout.look(Since::Waking { is_first })).await?;
            is_first = false;
        }
    }

    /// [`reach_front`](Self::reach_front), for a superseding request. It looks again at its turn, in case a
    /// newer one has not told it yet.
    pub(super) async fn reach_front_as_newest(&self, own: Newness) -> Result<Entry, End> {
        if let Some(rank) = own.rank {
            rank::check(self.session, &self.request.name, rank).await?;
        }
        self.supersede(own, true).await?;
        let entry = self.reach_front(View::Unread).await?;
        self.supersede(own, false).await.map(|()| entry)
    }

    /// Fails if the queue has a superseding request that is newer than our `own`. With `tell`, it also asks the
    /// older ones to give way. Each looks after its ticket is made, so of any two at least one sees the other.
    async fn supersede(&self, own: Newness, tell: bool) -> Result<(), End> {
        let name = &self.request.name;
        let mut rivals = self.session.inspect(name).await?;
        self.sessions.note_answer();
        if !rivals.iter().any(|ticket| ticket.entry.id == self.own.entry().id) {
            return Err(End::Removed);
        }
        rivals.retain(|other| data::plea(&other.data).is_none());
        let alike = rivals.iter().filter_map(|other| {
            let newness = data::newness(&other.data, other.fence)?;
            (newness.rank.is_some() == own.rank.is_some()).then_some((newness, &other.entry))
        });
        if alike.clone().any(|(other, _)| other > own) {
            return Err(request::superseded(name).into());
        }
        let older = Vec::from_iter(alike.filter(|&(other, _)| tell && other < own));
        for (_, ticket) in older {
            // One that we may not write to finds out at its turn.
            let _ = self.session.plead(name, ticket, Plea::GiveWay, None).await;
        }
        Ok(())
    }

    /// Any listing that shows our ticket will do, however old: nothing can get ahead of a ticket.
    async fn first_sight(&self, lookout: &Lookout<'_>, view: View) -> Result<Sight, End> {
        let own = &lookout.own;
        match view {
            View::Whole(queue) if queue.first().is_some_and(|first| first.id == own.id) => {
                return Ok(Sight { ahead: Vec::new(), is_fresh: true });
            }
            View::Whole(queue) => {
                self.siblings.remember(queue);
                return Box::pin(lookout.look(Since::Listing)).await;
            }
            // Siblings must not be given it: its first ticket would seem to be the queue's.
            View::Tail(mut tail) => {
                tail.truncate(ticket::position(&tail, own).unwrap_or(0));
                if rule::is_settled_by(&tail, own.mode) {
                    return Ok(Sight { ahead: tail, is_fresh: false });
                }
            }
            View::Unread => {}
        }
        self.follow_siblings(own).await;
        Box::pin(lookout.look(Since::Joining)).await
    }

    /// While a sibling ahead still waits, so must we, and there is nothing to ask the service. At the
    /// deadline there is: only the service can tell whether the lock is busy.
    async fn follow_siblings(&self, own: &Entry) {
        while let Some(sibling) = self.siblings.waiting_ahead_of(own) {
            self.held_up.fetch_or(sibling.blocks(own.mode), Ordering::Relaxed);
            if self.before(self.request.terms.deadline, sibling.done_waiting()).await.is_none() {
                break;
            }
        }
    }

    async fn verify(&self, own: &Entry, after: Wake) -> Result<Entry, End> {
        if self.own.stands(after).await? { Ok(own.clone()) } else { Err(End::Removed) }
    }

    async fn claim(&self, own: Entry) -> Result<Entry, End> {
        let note = Note::of_claim(&own).ok_or_else(crate::runtime::crashed)?;
        if self.own.note(&note).await? { Ok(own) } else { Err(End::Removed) }
    }

    fn note_wait(&self, tickets: &[Entry]) {
        let name = &self.request.name;
        let ticket = &*self.own.entry().id;
        let behind = &*tickets[tickets.len() - 1].id;
        tracing::debug!(name = name.as_str(), ticket, "waiting for {name:?} behind the ticket {behind}");
        self.held_up.store(true, Ordering::Relaxed);
    }

    /// Sleeps on siblings in memory, and on the other tickets in the store.
    async fn wait(&self, tickets: &[Entry], until: Until) -> Result<Wake> {
        let name = &self.request.name;
        let ours = Vec::from_iter(tickets.iter().filter_map(|ticket| self.siblings.sibling(ticket)));
        if ours.is_empty() {
            return self.session.wait(name, tickets, until).await;
        }
        let strangers = Vec::from_iter(tickets.iter().filter(|ticket| !self.siblings.has(ticket)).cloned());
        let moves = select_all(ours.iter().map(|sibling| Box::pin(sibling.moved(until))));
        if strangers.is_empty() {
            return Ok(moves.await.0);
        }
        tokio::select! {
            biased;
            _ = moves => Ok(Wake::Changed),
            wake = self.session.wait(name, &strangers, until) => wake.map(|_| Wake::Changed),
        }
    }

    /// Busy is said only of tickets that really stand: not a dead owner's, nor a guard just dropped here.
    async fn refuse_if_busy(
        &self,
        lookout: &Lookout<'_>,
        tickets: &[Entry],
        until: Until,
    ) -> Result<Wake, End> {
        let mut ours = tickets.iter().filter_map(|entry| self.siblings.sibling(entry));
        if let Some(leaving) = ours.find(|sibling| sibling.state.is_leaving()) {
            return Ok(leaving.moved(Until::Gone).await);
        }
        let standing = lookout.reread(tickets).await?;
        let claimed = until == Until::Claimed && standing.iter().any(|entry| entry.claim().is_some());
        if standing.len() < tickets.len() || claimed {
            Ok(Wake::Changed)
        } else {
            Err(self.request.terms.busy(&self.request.name).into())
        }
    }

    fn deadline(&self, ahead: &[Entry], own: &Entry) -> Option<Moment> {
        let patient = self.request.terms.is_try && rule::has_room(ahead, own);
        // Past the connect timeout, a `try` would be taken for one that the service has not answered.
        let patience = CLAIM_PATIENCE.min(self.sessions.settings.connect_timeout);
        self.request.terms.deadline.map(|deadline| if patient { deadline + patience } else { deadline })
    }

    /// Gives `work` until `deadline`, and does not start it after that.
    async fn before<T>(&self, deadline: Option<Moment>, work: impl Future<Output = T>) -> Option<T> {
        match deadline.map(|deadline| deadline - self.sessions.runtime.now()) {
            None => Some(work.await),
            Some(Duration::ZERO) => None,
            Some(left) => tokio::time::timeout(left, work).await.ok(),
        }
    }

    async fn refuse_if_standing(&self, lookout: &Lookout<'_>, other: &Entry) -> Result<(), End> {
        let name = &self.request.name;
        if let Some(leaving) = self.siblings.sibling(other).filter(|sibling| sibling.state.is_leaving()) {
            leaving.moved(Until::Gone).await;
            return Ok(());
        }
        let count = |entry: &Entry| entry.list()?.count();
        let standing = lookout.reread(std::slice::from_ref(other)).await?;
        match (standing.first().and(count(other)), count(&lookout.own)) {
            (Some(theirs), Some(ours)) => {
                let message = format!(
                    "{name:?} is in use with {theirs} slots, not {ours}; use the same count, or wait until its \
                     queue is empty"
                );
                Err(Error::new(ErrorKind::Conflict, message).into())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Pace {
    last: Option<(Arc<str>, usize)>,
    at: Moment,
    repeats: u32,
}

impl Pace {
    async fn keep(&mut self, tickets: &[Entry], now: Moment) {
        let these = tickets.last().map(|entry| (entry.id.clone(), tickets.len()));
        self.repeats = if these == self.last && now - self.at < IDLE_PACE { self.repeats + 1 } else { 0 };
        (self.last, self.at) = (these, now);
        if self.repeats > 2 {
            tokio::time::sleep(IDLE_PACE).await;
        }
    }
}
