//! A ticket's state machine. [`State::after`] has every transition, and docs/internals/design.md draws them.
//!
//! The ticket's task and its owner both feed it events, under one lock. So the task always knows whether
//! someone holds, and a hold is marked as lost before its ticket goes.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use super::record::Recording;
use super::reserve;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::record::RecordedHold;
use crate::model::ticket::{Entry, Plea};
use crate::runtime::blocking::Bell;
use crate::runtime::watched::Watched;
use crate::runtime::{CleanUp, Moment, Runtime, events};
use crate::store::lease::{Epoch, LONGEST_NAP, Lease};
use crate::store::{Evidence, OwnTicket, Session};

#[derive(Default)]
pub(super) enum State {
    /// It has no place in the queue, and is to get one.
    #[default]
    Joining,
    Waiting,
    /// It is at the front with a fresh lease, and the owner may accept.
    Offered(Grant),
    /// The owner was not ready, so it is to go to the back.
    Declined,
    Held(Hold),
    /// The ticket stays until its guard is dropped, so that the next holder waits for this one to stop.
    Lost(Hold, Error),
    /// It is over for the owner, for this reason. The task deletes the ticket and makes no other.
    Leaving(Option<Hold>, Error),
    Done(Option<Hold>, Error),
}

pub(super) enum Event {
    Joined,
    Offer(Grant),
    /// The offer no longer holds good.
    Retract,
    Decline,
    Accept(Hold),
    /// The lease or `max_hold` has run out.
    Lose(Error),
    /// The service has shown that the ticket still stands, in this stretch of its lease.
    Regain(Epoch),
    /// The task is about to delete the ticket. A holder is told this.
    Withdraw(Error),
    /// The wait has failed.
    Fail(Error),
    /// The owner has dropped its handle.
    GiveUp,
    /// The task has ended. An owner that has been told nothing else is told this.
    Finish(Error),
}

impl State {
    /// An event that does not apply changes nothing: it has lost a race with the other side.
    fn after(self, event: Event) -> Self {
        use Event::*;
        use State::*;
        match (self, event) {
            (Joining, Joined) => Waiting,
            (Waiting, Offer(grant)) => Offered(grant),
            (Offered(_), Retract) => Waiting,
            (Offered(_), Decline) => Declined,
            (Offered(_), Accept(hold)) => Held(hold),
            (Held(hold), Lose(why)) => Lost(hold, why),
            (Held(hold) | Lost(hold, _), Regain(epoch)) => Held(Hold { epoch, ..hold }),

            (Waiting | Offered(_) | Declined, Withdraw(_)) => Joining,
            (Joining | Waiting | Declined, Fail(why)) => Leaving(None, why),
            (Joining | Waiting | Offered(_) | Declined, GiveUp) => Leaving(None, given_up()),
            (Held(hold), GiveUp) => Leaving(Some(hold), given_up()),
            (Held(hold), Withdraw(why)) => Leaving(Some(hold), why),
            (Lost(hold, why), Withdraw(_) | GiveUp) => Leaving(Some(hold), why),

            (Joining, Finish(why)) => Done(None, why),
            (Leaving(hold, why), Finish(_)) => Done(hold, why),
            (state, _) => state,
        }
    }

    /// Why the wait failed, or the hold ended.
    pub(super) fn failure(&self) -> Option<&Error> {
        match self {
            Self::Lost(_, why) | Self::Leaving(_, why) | Self::Done(_, why) => Some(why),
            _ => None,
        }
    }

    /// The hold, if there is or was one.
    pub(super) fn hold(&self) -> Option<&Hold> {
        match self {
            Self::Held(hold) | Self::Lost(hold, _) => Some(hold),
            Self::Leaving(hold, _) | Self::Done(hold, _) => hold.as_ref(),
            _ => None,
        }
    }

    /// The hold, while its owner has it.
    pub(super) fn kept_hold(&mut self) -> Option<&mut Hold> {
        match self {
            Self::Held(hold) | Self::Lost(hold, _) => Some(hold),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) entry: Entry,
    pub(crate) fence: u64,
    pub(crate) lease: Arc<Lease>,
    pub(crate) evidence: Option<Evidence>,
    pub(super) session: Weak<dyn Session>,
}

pub(super) struct Hold {
    pub(super) lease: Arc<Lease>,
    pub(super) epoch: Epoch,
    pub(super) since: Moment,
    /// When each `max_hold` ends. The entries of a reentrant lock can have one each.
    pub(super) limits: Vec<Moment>,
    /// Any request to leave.
    pub(super) plea: Option<Plea>,
}

impl Hold {
    fn limit(&self) -> Option<Moment> {
        self.limits.iter().copied().min()
    }

    pub(super) fn check_limit(&self, now: Moment) -> Result<()> {
        let is_overdue = self.limit().is_some_and(|limit| now >= limit);
        if is_overdue { Err(lost("it was held for longer than max_hold")) } else { Ok(()) }
    }
}

/// What a ticket's task and its owner share.
pub(crate) struct TicketState {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) name: Name,
    pub(super) shared: Watched<Shared>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub(super) state: State,
    /// The latest ticket. Joining again replaces it.
    pub(super) ticket: Option<Entry>,
    pub(super) bell: Option<Weak<dyn Bell>>,
    pub(super) offers: u64,
    /// Set by an owner that has changed what [`TicketState::review`] would say.
    pub(super) needs_review: bool,
    /// How the deletion went. It is reported early when it is overdue.
    pub(super) released: Option<Result<()>>,
    pub(super) clean_up: Option<CleanUp>,
    pub(super) recording: Option<Box<Recording>>,
    /// When the hold is to end, until the store has been told.
    pub(super) deadline: Option<SystemTime>,
    /// Set by an owner that gives the ticket up to be a reservation.
    pub(super) reserving: Option<reserve::Order>,
    /// Set with that, and kept while the order is carried out: the ticket is given up, and yet is to stay.
    pub(super) is_staying: bool,
}

impl Shared {
    pub(super) fn apply(&mut self, event: Event) {
        self.state = std::mem::take(&mut self.state).after(event);
    }

    /// The time left to the hold. This reads the clock, and a loss that it finds stays.
    pub(super) fn check_hold(&mut self, now: Moment) -> Result<Duration> {
        let State::Held(hold) = &self.state else {
            return self.state.failure().cloned().map_or(Ok(Duration::MAX), Err);
        };
        let left = hold.check_limit(now).and_then(|()| hold.lease.left(hold.epoch).map_err(lost));
        left.inspect_err(|why| self.apply(Event::Lose(why.clone())))
    }
}

/// What the task must do about its offer or hold.
pub(super) enum Review {
    Sleep(Option<Duration>),
    Offer,
    StepBack,
    Overdue,
}

pub(super) fn lost(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Lost, format!("the lock was lost: {why}"))
}

pub(super) fn lost_by_removal() -> Error {
    Error::fixed(ErrorKind::Lost, "the lock was lost: its ticket was removed")
}

/// For a ticket that is over and has no better reason to give.
pub(super) fn given_up() -> Error {
    Error::fixed(ErrorKind::Closed, "the ticket was given up")
}

/// The task's side.
impl TicketState {
    /// Changes what is shared. Whichever side finds a hold lost logs that, once its holder has been woken.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Shared) -> R) -> R {
        let (result, loss) = self.shared.update(|shared| {
            let since = if let State::Held(hold) = &shared.state { Some(hold.since) } else { None };
            let result = change(shared);
            let cause = shared.state.failure().filter(|why| why.kind() == ErrorKind::Lost);
            (result, since.zip(cause).map(|(since, why)| (since, why.clone(), shared.ticket.clone())))
        });
        if let Some((since, cause, Some(ticket))) = loss {
            let (name, ticket, hold) = (self.name.as_str(), &*ticket.id, self.runtime.now() - since);
            // This may be the holder's thread, which must not wait for a subscriber.
            let _relay = events::relay();
            tracing::warn!(target: "fairlock::lost", name, ticket, ?hold, %cause, "{:?}: {cause}", self.name);
        }
        result
    }

    pub(super) fn joined(&self, ticket: &dyn OwnTicket) {
        self.update(|shared| {
            shared.ticket = Some(ticket.entry().clone());
            shared.bell = ticket.bell();
            shared.apply(Event::Joined);
        });
    }

    pub(super) fn has_joined(&self) -> bool {
        self.shared.read(|shared| shared.ticket.is_some())
    }

    pub(super) fn offer(&self, grant: Grant) {
        self.update(|shared| {
            shared.offers += 1;
            shared.apply(Event::Offer(grant));
        });
    }

    pub(super) fn review(&self, accept_by: Option<Moment>) -> Review {
        self.update(|shared| {
            let now = self.runtime.now();
            let left = shared.check_hold(now).ok();
            shared.needs_review = false;
            if let State::Offered(grant) = &shared.state {
                if accept_by.is_some_and(|by| now >= by) {
                    shared.apply(Event::Decline);
                } else if grant.lease.fresh_epoch().is_none() {
                    shared.apply(Event::Retract);
                }
            }
            let (nap, due) = match &shared.state {
                State::Waiting => return Review::Offer,
                State::Declined => return Review::StepBack,
                // Accepting does not wake the task, so this nap must end before any hold that begins could.
                State::Offered(grant) => (grant.lease.ttl().map(|ttl| ttl / 8), accept_by),
                State::Lost(hold, _) if hold.check_limit(now).is_err() => return Review::Overdue,
                State::Held(hold) | State::Lost(hold, _) => (hold.lease.ttl().and(left), hold.limit()),
                State::Joining | State::Leaving(..) | State::Done(..) => (None, None),
            };
            let nap = nap.map(|nap| nap.min(LONGEST_NAP));
            Review::Sleep(nap.into_iter().chain(due.map(|due| due - now)).min())
        })
    }

    pub(super) fn ask_for_review(&self) {
        self.update(|shared| shared.needs_review = true);
    }

    /// Whether its owner holds, or could begin to without the task's help.
    pub(super) fn may_hold(&self) -> bool {
        self.shared
            .read(|shared| matches!(shared.state, State::Offered(_) | State::Held(_) | State::Lost(..)))
    }

    pub(super) async fn review_needed(&self) {
        self.shared.when(|shared| shared.needs_review).await;
    }

    /// Passes a plea to the holder. Returns false if there is none, and then there will be none.
    pub(super) fn hear(&self, plea: Plea) -> bool {
        self.update(|shared| {
            shared.apply(Event::Retract);
            if let Some(hold) = shared.state.kept_hold().filter(|_| plea != Plea::GiveWay) {
                hold.plea.get_or_insert(plea);
            }
            shared.state.hold().is_some()
        })
    }

    pub(super) async fn held_since(&self) -> Moment {
        self.shared.when(|shared| shared.state.hold().is_some()).await;
        self.shared.read(|shared| shared.state.hold().map(|hold| hold.since)).unwrap_or_default()
    }

    pub(super) async fn deadline_announced(&self) {
        self.shared.when(|shared| shared.deadline.is_some()).await;
    }

    pub(super) fn take_deadline(&self) -> Option<SystemTime> {
        self.shared.update(|shared| shared.deadline.take())
    }

    /// The entry of a recorded hold that is over, and whether its guard was delivered.
    pub(super) fn last_entry(&self) -> Option<(RecordedHold, bool)> {
        self.shared.read(|shared| {
            let (recording, hold) = shared.recording.as_ref().zip(shared.state.hold())?;
            let is_lost = shared.state.failure().is_some_and(|why| why.kind() == ErrorKind::Lost);
            Some((recording.ended(is_lost, hold.plea == Some(Plea::Revoke)), recording.is_delivered))
        })
    }

    pub(super) fn is_closing_record(&self) -> bool {
        self.shared.read(|shared| shared.recording.is_some() && matches!(shared.state, State::Leaving(..)))
    }

    /// Takes back any offer, or marks a hold that its owner still wants as lost. Returns when any hold began.
    pub(super) fn withdraw(&self, why: Error) -> Option<Moment> {
        self.update(|shared| {
            shared.apply(Event::Withdraw(why));
            shared.state.hold().map(|hold| hold.since)
        })
    }

    /// Fails the wait, unless it has just succeeded. Returns whether it is over.
    pub(super) fn fail(&self, why: Error) -> bool {
        self.update(|shared| {
            shared.apply(Event::Fail(why));
            shared.state.failure().is_some()
        })
    }

    pub(super) fn report_release(&self, result: Result<()>) {
        self.update(|shared| {
            shared.released.get_or_insert(result);
        });
    }

    pub(super) fn finish(&self, why: Error) {
        self.shared.update(|shared| {
            shared.released.get_or_insert_with(|| Err(why.clone()));
            shared.apply(Event::Withdraw(why.clone()));
            shared.apply(Event::Finish(why));
            shared.clean_up = None;
            shared.reserving = None;
        });
    }

    /// Whether the latest ticket's deletion has begun, or is about to.
    pub(super) fn is_leaving(&self) -> bool {
        self.shared.read(|shared| {
            !shared.is_staying
                && matches!(shared.state, State::Joining | State::Leaving(..) | State::Done(..))
        })
    }

    pub(super) async fn unwanted(&self) {
        self.shared.when(|shared| matches!(shared.state, State::Leaving(..))).await;
    }

    pub(super) async fn ungranted(&self) {
        self.shared
            .when(|shared| matches!(shared.state, State::Joining | State::Waiting | State::Declined))
            .await;
    }
}
