//! The owner's side of a ticket. In a forked child each method fails without touching the shared state.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::record::{self, Recording};
use super::request::revocation_of;
use super::reserve::{Order, Unclaimed};
use super::sessions::Sessions;
use super::ticket_state::{Event, Grant, Hold, Shared, State, TicketState, given_up, lost};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::record::{Outcome, RecordedHold};
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Plea};
use crate::runtime::blocking::suggest_bell;
use crate::runtime::watched::Watched;
use crate::runtime::{CleanUp, Moment, after_turn, at_once};
use crate::store::lease::Epoch;

/// The owner's interest in a ticket. Dropping it gives the ticket up.
pub(crate) struct TicketHandle {
    pub(crate) state: Arc<TicketState>,
    /// Set when the ticket passes to another handle: why this one is lost.
    replaced: Watched<Option<Error>>,
}

/// Names one offer, so that the answer to an old one cannot apply to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Offer(u64);

/// A `max_hold` that applies only until this is dropped.
pub(crate) struct Limit(Arc<TicketState>, Moment);

impl Shared {
    fn is_answered(&self) -> bool {
        matches!(self.state, State::Offered(_)) || self.state.failure().is_some()
    }

    fn plea(&self) -> Option<Plea> {
        self.state.hold()?.plea
    }

    fn unless_failed<T>(&self, value: T) -> Result<T> {
        self.state.failure().cloned().map_or(Ok(value), Err)
    }
}

impl TicketState {
    pub(crate) fn ticket(&self) -> Result<Option<Entry>> {
        self.runtime.check_process()?;
        self.shared.read(|shared| shared.unless_failed(shared.ticket.clone()))
    }

    /// Sleeps until the ticket is deleted, or that is overdue. Call it once the handle is dropped.
    pub(crate) async fn released(&self) -> Result<()> {
        self.runtime.check_process()?;
        after_turn(self.shared.when(|shared| shared.released.is_some())).await;
        self.shared.read(|shared| shared.released.clone()).unwrap_or(Ok(()))
    }
}

impl TicketHandle {
    pub(super) fn new(state: Arc<TicketState>) -> Self {
        Self { state, replaced: Watched::default() }
    }

    fn shared(&self) -> &Watched<Shared> {
        &self.state.shared
    }

    /// The first ticket. One that failed at once reports that when it is awaited.
    pub(crate) async fn joined(&self) -> Result<Entry> {
        after_turn(self.shared().when(|shared| shared.ticket.is_some() || shared.is_answered())).await;
        self.shared()
            .read(|shared| shared.ticket.clone().map_or(shared.unless_failed(()).and(Err(given_up())), Ok))
    }

    /// Whether [`offered`](Self::offered) would return at once.
    pub(crate) fn is_answered(&self) -> bool {
        self.shared().read(Shared::is_answered)
    }

    pub(crate) async fn offered(&self) -> Result<Offer> {
        let mut answered = pin!(after_turn(self.shared().when(Shared::is_answered)));
        poll_fn(|context| {
            let answer = answered.as_mut().poll(context);
            if answer.is_pending() {
                suggest_bell(self.shared().read(|shared| shared.bell.clone()));
            }
            answer
        })
        .await;
        self.shared().read(|shared| shared.unless_failed(Offer(shared.offers)))
    }

    pub(crate) fn decline(&self, offer: Offer) {
        self.state.update(|shared| {
            if Offer(shared.offers) == offer {
                shared.apply(Event::Decline);
                shared.needs_review = true;
            }
        });
    }

    /// Starts the hold, if the offer stands and the lease is fresh now.
    pub(crate) fn accept(&self, offer: Offer) -> Option<Grant> {
        self.state.update(|shared| {
            let State::Offered(grant) = &shared.state else { return None };
            let grant = (Offer(shared.offers) == offer).then(|| grant.clone())?;
            let Some(epoch) = grant.lease.fresh_epoch() else {
                shared.apply(Event::Retract);
                shared.needs_review = true;
                return None;
            };
            let (lease, since) = (grant.lease.clone(), self.state.runtime.now());
            shared.apply(Event::Accept(Hold { lease, epoch, since, limits: Vec::new(), plea: None }));
            Some(grant)
        })
    }

    /// Ends the hold after `longest`, and returns when that is.
    pub(crate) fn limit_hold(&self, longest: Duration) -> Moment {
        let end = self.state.runtime.now() + longest;
        self.state.update(|shared| {
            shared.state.kept_hold().into_iter().for_each(|hold| hold.limits.push(end));
            shared.needs_review = true;
        });
        end
    }

    pub(crate) fn limit_for_now(&self, longest: Duration) -> Limit {
        Limit(self.state.clone(), self.limit_hold(longest))
    }

    pub(crate) fn announce_deadline(&self, within: Duration) {
        if self.has_ticket() {
            self.shared().update(|shared| shared.deadline = SystemTime::now().checked_add(within));
        }
    }

    /// Has the ticket become a reservation when this handle is dropped. If its hold ends first, there is no answer.
    pub(crate) fn reserve_on_drop(&self, sessions: &Arc<Sessions>) -> oneshot::Receiver<Result<Unclaimed>> {
        let (order, answer) = Order::new(sessions);
        self.shared().update(|shared| {
            shared.is_staying = shared.state.failure().is_none();
            shared.reserving = shared.is_staying.then_some(order);
        });
        answer
    }

    /// Who has asked the ticket to leave, as the store has it now.
    pub(crate) async fn revocation(&self, grant: &Grant) -> Result<Option<Revocation>> {
        let (name, grant) = (self.state.name.clone(), grant.clone());
        let read = async move {
            let session = grant.session.upgrade().ok_or_else(given_up)?;
            revocation_of(&*session, &name, &grant.entry).await
        };
        self.state.runtime.run(read).await
    }

    /// The time left on the hold's lease, or why the hold is lost.
    pub(crate) fn check_hold(&self) -> Result<Duration> {
        self.state.runtime.check_process()?;
        let left = self.state.update(|shared| shared.check_hold(self.state.runtime.now()));
        // Read last, since it is set before the hold is regained.
        self.replaced.read(Clone::clone).map_or(left, Err)
    }

    /// Whether the hold's lease is unbroken, so that any loss has another cause.
    pub(crate) fn has_lease(&self) -> bool {
        self.shared()
            .read(|shared| shared.state.hold().is_some_and(|hold| hold.lease.left(hold.epoch).is_ok()))
    }

    pub(crate) async fn lost(&self) -> Error {
        loop {
            if let Err(why) = self.check_hold() {
                return why;
            }
            let failed = self.shared().when(|shared| shared.state.failure().is_some());
            at_once(futures_util::future::select(failed, self.replaced.when(Option::is_some))).await;
        }
    }

    pub(crate) fn plea(&self) -> Option<Plea> {
        if self.state.runtime.is_inherited() { None } else { self.shared().read(Shared::plea) }
    }

    pub(crate) async fn revoked(&self) {
        if self.state.runtime.is_inherited() {
            return std::future::pending().await;
        }
        after_turn(self.shared().when(|shared| shared.plea().is_some())).await;
    }

    /// Makes the hold's entry durable, and returns how the last one ended, with the lease fresh again.
    pub(crate) async fn open_record(&self, grant: &Grant, hold: RecordedHold) -> Result<Option<Outcome>> {
        self.state.update(|shared| shared.recording = Some(Recording::new(hold.clone()).into()));
        let (name, grant) = (self.state.name.clone(), grant.clone());
        let open = self.state.runtime.run(async move {
            let session = grant.session.upgrade().ok_or_else(given_up)?;
            let previous = record::open(&*session, &name, &grant.entry, &hold).await?;
            grant.lease.fresh().await;
            Ok(previous)
        });
        tokio::select! {
            biased;
            why = self.lost() => Err(why),
            previous = open => self.check_hold().and(previous),
        }
    }

    /// Does nothing unless the hold is recorded.
    pub(crate) fn update_record(&self, change: impl FnOnce(&mut Recording)) {
        if self.has_ticket() {
            self.shared().update(|shared| shared.recording.as_deref_mut().map(change));
        }
    }

    /// Sleeps until the lease is fresh and a quorum has shown the ticket, and returns that stretch of the lease.
    ///
    /// No id is ever used again, so a ticket that stands has stood all along, and nobody behind it has held.
    pub(crate) async fn confirm(&self, grant: &Grant) -> Result<Epoch> {
        self.state.runtime.check_process()?;
        self.check_regainable()?;
        let (state, grant) = (self.state.clone(), grant.clone());
        let confirm = async move {
            let ask = async {
                loop {
                    grant.lease.fresh().await;
                    let Some(epoch) = grant.lease.fresh_epoch() else { continue };
                    let session = grant.session.upgrade().ok_or_else(given_up)?;
                    if !session
                        .inspect(&state.name)
                        .await?
                        .iter()
                        .any(|other| other.entry.id == grant.entry.id)
                    {
                        return Err(Error::new(ErrorKind::Lost, "its ticket was removed"));
                    }
                    if grant.lease.fresh_epoch() == Some(epoch) {
                        return Ok(epoch);
                    }
                }
            };
            tokio::select! {
                biased;
                why = grant.lease.ended() => Err(lost(why)),
                () = state.shared.when(|shared| matches!(shared.state, State::Leaving(..) | State::Done(..))) => {
                    state.shared.read(|shared| shared.unless_failed(())).and(Err(given_up()))
                }
                epoch = ask => epoch.map_err(lost),
            }
        };
        let epoch = self.state.runtime.run(confirm).await?;
        self.check_regainable().map(|()| epoch)
    }

    pub(crate) fn check_regainable(&self) -> Result<()> {
        self.replaced.read(Clone::clone).map_or(Ok(()), Err)?;
        self.state.update(|shared| match shared.state.kept_hold() {
            Some(hold) => hold.check_limit(self.state.runtime.now()),
            None => shared.unless_failed(()),
        })
    }

    /// Passes the ticket to a new handle, whose hold rests on what [`confirm`](Self::confirm) found.
    pub(crate) fn replace(&self, epoch: Epoch) -> Result<Self> {
        let why = self.check_hold().err().unwrap_or_else(|| lost("it passed to a new guard"));
        self.replaced.update(|replaced| replaced.replace(why)).map_or(Ok(()), Err)?;
        self.state.update(|shared| {
            shared.apply(Event::Regain(epoch));
            shared.needs_review = true;
        });
        Ok(Self::new(self.state.clone()))
    }

    /// Whether dropping this gives the ticket up.
    pub(crate) fn has_ticket(&self) -> bool {
        !self.state.runtime.is_inherited() && self.replaced.read(Option::is_none)
    }
}

impl Drop for TicketHandle {
    fn drop(&mut self) {
        if self.state.runtime.is_inherited() {
            std::mem::forget(self.state.clone());
        } else if self.has_ticket() {
            if self.shared().read(|shared| shared.recording.is_some()) {
                // A `max_hold` that has passed unnoticed still makes it an interrupted hold.
                let _ = self.check_hold();
            }
            self.shared().update(|shared| {
                shared.clean_up = (!matches!(shared.state, State::Done(..))).then(CleanUp::begin);
                if let Some(recording) = &mut shared.recording {
                    recording.has_panicked = std::thread::panicking();
                }
                shared.apply(Event::GiveUp);
            });
        }
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        if self.0.runtime.is_inherited() {
            return;
        }
        self.0.update(|shared| {
            // A limit that has passed stays: the hold is lost, and its ticket is to go.
            if let Some(hold) = shared.state.kept_hold().filter(|_| self.0.runtime.now() < self.1)
                && let Some(index) = hold.limits.iter().position(|&end| end == self.1)
            {
                hold.limits.swap_remove(index);
            }
        });
    }
}
