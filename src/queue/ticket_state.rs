//! What a ticket's task and its owner share.
//!
//! The task offers a grant and the owner claims it. Offer, claim and withdrawal happen under one lock, so
//! the task always knows whether someone holds, and a hold is marked lost before its ticket goes.

use std::sync::Arc;
use std::time::Duration;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::runtime::watched::Watched;
use crate::runtime::{CleanUp, Moment, Runtime, after_turn, at_once};
use crate::store::Evidence;
use crate::store::lease::{Epoch, Lease};

/// Timers stop while the machine is suspended and a lease does not, so a holder looks this often.
const LONGEST_NAP: Duration = Duration::from_secs(1);

pub(crate) struct Place {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) name: Name,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// The latest ticket. Joining again replaces it.
    ticket: Option<Entry>,
    stage: Stage,
    offers: u64,
    revoked: bool,
    abandoned: bool,
    withdrawn: bool,
    /// Whether the owner has changed something that the task must review.
    prodded: bool,
    /// Why the wait failed, or the hold was lost. The first reason stays.
    failure: Option<Error>,
    released: Option<Result<()>>,
    finished: bool,
    chore: Option<CleanUp>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Waiting,
    Offered(Grant),
    Declined,
    Held {
        grant: Grant,
        epoch: Epoch,
        until: Option<Moment>,
    },
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) entry: Entry,
    pub(crate) fence: u64,
    pub(crate) lease: Arc<Lease>,
    pub(crate) evidence: Option<Evidence>,
}

/// Names one offer, so that the answer to an old one cannot apply to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Offer(u64);

/// What the task must do about its offer or hold.
pub(super) enum Review {
    Sleep(Option<Duration>),
    /// The lease grew too short for a grant.
    OfferAgain,
    StepBack,
    Overdue,
}

impl State {
    fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held { .. })
    }

    fn is_answered(&self) -> bool {
        matches!(self.stage, Stage::Offered(_)) || self.failure.is_some()
    }

    fn is_unwanted(&self) -> bool {
        self.abandoned || (self.failure.is_some() && !self.is_held())
    }

    /// The time left to the hold. This reads the clock, and a loss that it finds stays.
    fn check_hold(&mut self, now: Moment) -> Result<Duration> {
        if let Some(why) = &self.failure {
            return Err(why.clone());
        }
        let Stage::Held { grant, epoch, until } = &self.stage else { return Ok(Duration::MAX) };
        let left = match until {
            Some(until) if now >= *until => Err(lost("it was held for longer than max_hold")),
            _ => grant.lease.left(*epoch).map_err(|why| lost(&why.to_string())),
        };
        left.inspect_err(|why| self.failure = Some(why.clone()))
    }
}

pub(super) fn lost(why: &str) -> Error {
    Error::new(ErrorKind::Lost, format!("the lock was lost: {why}"))
}

/// The task's side.
impl Place {
    pub(super) fn new(runtime: Arc<dyn Runtime>, name: Name) -> Arc<Self> {
        Arc::new(Self { runtime, name, state: Watched::default() })
    }

    pub(super) fn stand(&self, entry: &Entry) {
        self.state.update(|state| (state.ticket, state.withdrawn) = (Some(entry.clone()), false));
    }

    pub(super) fn offer(&self, grant: Grant) {
        self.state.update(|state| {
            state.stage = Stage::Offered(grant);
            state.offers += 1;
        });
    }

    pub(super) fn review(&self, claim_by: Option<Moment>) -> Review {
        self.state.update(|state| {
            let now = self.runtime.now();
            state.prodded = false;
            let left = state.check_hold(now).ok();
            let (review, due, grant) = match &state.stage {
                Stage::Waiting => return Review::OfferAgain,
                Stage::Declined => return Review::StepBack,
                Stage::Held { until, .. } if until.is_some_and(|until| now >= until) => {
                    return Review::Overdue;
                }
                Stage::Held { until, grant, .. } => (None, *until, grant),
                Stage::Offered(grant) if claim_by.is_some_and(|by| now >= by) => {
                    (Some(Review::StepBack), None, grant)
                }
                Stage::Offered(grant) if grant.lease.fresh_epoch().is_none() => {
                    (Some(Review::OfferAgain), None, grant)
                }
                Stage::Offered(grant) => (None, claim_by, grant),
            };
            if let Some(review) = review {
                state.stage = Stage::Waiting;
                return review;
            }
            // A claim does not wake the task, so an offer's nap must end before any hold that it starts could.
            let nap = grant.lease.ttl().zip(left).map(|(ttl, left)| {
                let left = if state.is_held() { left } else { ttl / 8 };
                left.min(LONGEST_NAP)
            });
            Review::Sleep(nap.into_iter().chain(due.map(|due| due - now)).min())
        })
    }

    pub(super) async fn prodded(&self) {
        self.state.when(|state| state.prodded).await;
    }

    /// Passes a revocation to the holder. Returns false if there is none, and then there will be none.
    pub(super) fn revoke(&self) -> bool {
        self.state.update(|state| {
            if !state.is_held() {
                state.stage = Stage::Waiting;
            }
            state.revoked = state.is_held();
            state.revoked
        })
    }

    /// Takes back any offer, or marks a hold that its owner still wants as lost. Returns whether it held.
    pub(super) fn withdraw(&self, why: &str) -> bool {
        self.state.update(|state| {
            state.withdrawn = true;
            if !state.is_held() {
                state.stage = Stage::Waiting;
            } else if !state.abandoned {
                state.failure.get_or_insert_with(|| lost(why));
            }
            state.is_held()
        })
    }

    /// Fails the wait, unless it has just succeeded. Returns whether it is over.
    pub(super) fn fail(&self, why: Error) -> bool {
        self.state.update(|state| {
            let waiting = matches!(state.stage, Stage::Waiting | Stage::Declined);
            if waiting {
                state.failure.get_or_insert(why);
            }
            waiting
        })
    }

    pub(super) fn report_release(&self, result: Result<()>) {
        self.state.update(|state| {
            state.released.get_or_insert(result);
        });
    }

    /// The task's last word. `why` reaches only an owner that has been told nothing else.
    pub(super) fn finish(&self, why: Error) {
        self.state.update(|state| {
            state.released.get_or_insert_with(|| Err(why.clone()));
            state.failure.get_or_insert(why);
            state.finished = true;
            state.chore = None;
        });
    }

    /// Whether the latest ticket's release has begun, or is about to.
    pub(super) fn is_leaving(&self) -> bool {
        self.state.read(|state| state.withdrawn || state.is_unwanted())
    }

    pub(super) async fn unwanted(&self) {
        self.state.when(State::is_unwanted).await;
    }

    pub(super) async fn ungranted(&self) {
        self.state.when(|state| matches!(state.stage, Stage::Waiting | Stage::Declined)).await;
    }
}

/// The owner's side. In a forked child each of these fails without touching the shared state.
impl Place {
    pub(crate) fn ticket(&self) -> Result<Option<Entry>> {
        self.runtime.check_process()?;
        self.state.read(|state| state.failure.clone().map_or_else(|| Ok(state.ticket.clone()), Err))
    }

    pub(crate) async fn joined(&self) -> Result<Entry> {
        after_turn(self.state.when(|state| state.ticket.is_some() || state.failure.is_some())).await;
        // A ticket that failed at once reports that when it is awaited.
        self.state
            .read(|state| state.ticket.clone().ok_or_else(|| state.failure.clone().unwrap_or_else(ended)))
    }

    /// Whether [`offered`](Self::offered) would return at once.
    pub(crate) fn is_answered(&self) -> bool {
        self.state.read(State::is_answered)
    }

    pub(crate) async fn offered(&self) -> Result<Offer> {
        after_turn(self.state.when(State::is_answered)).await;
        self.state.read(|state| state.failure.clone().map_or(Ok(Offer(state.offers)), Err))
    }

    pub(crate) fn decline(&self, offer: Offer) {
        self.state.update(|state| {
            if matches!(state.stage, Stage::Offered(_)) && Offer(state.offers) == offer {
                state.stage = Stage::Declined;
                state.prodded = true;
            }
        });
    }

    /// Starts the hold, if the offer stands and the lease is live now.
    pub(crate) fn claim(&self, offer: Offer) -> Option<Grant> {
        self.state.update(|state| {
            let Stage::Offered(grant) = &state.stage else { return None };
            if Offer(state.offers) != offer || state.failure.is_some() {
                return None;
            }
            let grant = grant.clone();
            let Some(epoch) = grant.lease.fresh_epoch() else {
                state.stage = Stage::Waiting;
                state.prodded = true;
                return None;
            };
            state.stage = Stage::Held { grant: grant.clone(), epoch, until: None };
            Some(grant)
        })
    }

    pub(crate) fn limit_hold(&self, longest: Duration) {
        let limit = self.runtime.now() + longest;
        self.state.update(|state| {
            if let Stage::Held { until, .. } = &mut state.stage {
                *until = Some(until.map_or(limit, |until| until.min(limit)));
                state.prodded = true;
            }
        });
    }

    /// The time left on the hold's lease, or why the hold is lost.
    pub(crate) fn check_hold(&self) -> Result<Duration> {
        self.runtime.check_process()?;
        self.state.update(|state| state.check_hold(self.runtime.now()))
    }

    /// Whether the hold's lease is unbroken, so that any loss has another cause.
    pub(crate) fn has_lease(&self) -> bool {
        self.state.read(|state| match &state.stage {
            Stage::Held { grant, epoch, .. } => grant.lease.left(*epoch).is_ok(),
            _ => false,
        })
    }

    pub(crate) async fn lost(&self) -> Error {
        loop {
            if let Err(why) = self.check_hold() {
                return why;
            }
            at_once(self.state.when(|state| state.failure.is_some())).await;
        }
    }

    pub(crate) fn is_revoked(&self) -> bool {
        !self.runtime.is_inherited() && self.state.read(|state| state.revoked)
    }

    pub(crate) async fn revoked(&self) {
        if self.runtime.is_inherited() {
            return std::future::pending().await;
        }
        after_turn(self.state.when(|state| state.revoked)).await;
    }

    /// Sleeps until the ticket is deleted, or that is overdue. Call it once the [`Stake`] is dropped.
    pub(crate) async fn released(&self) -> Result<()> {
        self.runtime.check_process()?;
        after_turn(self.state.when(|state| state.released.is_some())).await;
        self.state.read(|state| state.released.clone()).unwrap_or(Ok(()))
    }
}

/// For a ticket that is over and has no better reason to give.
pub(super) fn ended() -> Error {
    Error::new(ErrorKind::Closed, "the ticket was given up")
}

/// The owner's interest in a place. Dropping it gives the ticket up.
pub(crate) struct Stake(pub(crate) Arc<Place>);

impl Drop for Stake {
    fn drop(&mut self) {
        if self.0.runtime.is_inherited() {
            return std::mem::forget(self.0.clone());
        }
        self.0.state.update(|state| {
            state.abandoned = true;
            state.chore = (!state.finished).then(CleanUp::begin);
        });
    }
}
