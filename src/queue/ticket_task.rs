//! The task that drives a ticket through its [states](super::ticket_state::State).
//!
//! Every ticket that is made is deleted here, on every path. The owner may be told of a failure sooner,
//! so that a timeout holds on a frozen server, but the task goes on until the ticket is gone.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::acquire::Waiter;
use super::record;
use super::request::{self, End, Request};
use super::sessions::{REOPEN_PAUSE, SETTLE, SessionHandle, Sessions};
use super::siblings::Registration;
use super::ticket_handle::TicketHandle;
use super::ticket_state::{Grant, Review, TicketState, given_up, lost, lost_by_removal};
use crate::model::data::{self, Newness, Wish};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ticket::{Mode, Plea};
use crate::runtime::watched::lock;
use crate::runtime::{self, Moment};
use crate::store::{Join, Joined, Notice, OwnTicket, View};

/// How many sessions may end before a request's first ticket is made.
const MOST_BARREN_SESSIONS: u32 = 7;

/// What follows once a ticket has been deleted.
enum Next {
    Stop(Error),
    Rejoin,
    StepBack,
}

impl From<Error> for Next {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Lost { Self::Rejoin } else { Self::Stop(error) }
    }
}

pub(crate) fn start(sessions: &Arc<Sessions>, request: Request) -> Result<TicketHandle> {
    sessions.check_open()?;
    let (runtime, name) = (sessions.runtime.clone(), request.name.clone());
    let state = Arc::new(TicketState { runtime, name, shared: Default::default() });
    sessions.tasks.update(|tasks| *tasks += 1);
    let task = Task {
        sessions: sessions.clone(),
        first_fence: request.terms.first_fence.map(OnceLock::from).unwrap_or_default(),
        request,
        state: state.clone(),
        held_up: false.into(),
        parting: None.into(),
    };
    sessions.runtime.spawn(Box::pin(async move {
        tokio::select! {
            biased;
            why = task.run() => task.state.finish(why),
            () = task.enforce_deadline() => {}
        }
    }));
    Ok(TicketHandle::new(state))
}

struct Task {
    sessions: Arc<Sessions>,
    request: Request,
    state: Arc<TicketState>,
    /// Whether anything but the service has kept the request waiting. Only then may it be called busy.
    held_up: AtomicBool,
    /// Why the ticket is being deleted, where that is a better reason to fail than a slow deletion.
    parting: Mutex<Option<Error>>,
    /// Of a superseding request, which stays as old as its first ticket however often it joins again.
    first_fence: OnceLock<u64>,
}

impl Drop for Task {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.state.finish(runtime::crashed());
        }
        self.sessions.tasks.update(|tasks| *tasks -= 1);
    }
}

impl Task {
    /// Takes one ticket after another, until one is held or the request fails.
    async fn run(&self) -> Error {
        let (name, mut steps_back, mut barren_sessions) = (&self.request.name, 0, 0);
        loop {
            let next = match self.while_wanted(Box::pin(self.connect())).await {
                // After a panic here, only the end of the session is sure to remove what it has made.
                Ok(session) => {
                    AssertUnwindSafe(self.use_ticket(&session)).catch_unwind().await.unwrap_or_else(|_| {
                        self.sessions.discard(&session, runtime::crashed());
                        Next::Stop(runtime::crashed())
                    })
                }
                Err(error) => error.into(),
            };
            let (pause, too_late) = match next {
                Next::Stop(why) => return why,
                Next::Rejoin if barren_sessions == MOST_BARREN_SESSIONS => {
                    return self.sessions.backend.stalled();
                }
                Next::Rejoin => {
                    self.held_up.store(false, Ordering::Relaxed);
                    barren_sessions = if self.state.has_joined() { 0 } else { barren_sessions + 1 };
                    (REOPEN_PAUSE * (1 << barren_sessions.saturating_sub(1)), self.sessions.backend.stalled())
                }
                Next::StepBack => {
                    tracing::debug!(
                        name = name.as_str(),
                        "not ready for {name:?}; going to the back of the queue"
                    );
                    steps_back += 1;
                    (request::back_off(steps_back - 1), request::unready(name))
                }
            };
            // A `try` that met an old, dead session has not been answered yet.
            let left = self.time_left().filter(|_| self.state.has_joined() || !self.request.terms.is_try);
            let rest = timeout(left.map_or(pause, |left| left.min(pause)), self.sessions.closed());
            if let Err(why) = self.while_wanted(rest.map(|closed| closed.map_or(Ok(()), Err))).await {
                return why;
            }
            if left.is_some_and(|left| left <= pause) {
                return too_late;
            }
        }
    }

    /// One ticket, from its making to its deletion.
    async fn use_ticket(&self, session: &SessionHandle) -> Next {
        let mut registration = session.siblings.register(&self.request.name);
        self.held_up.fetch_or(registration.siblings.end_with_rival(self.request.mode), Ordering::Relaxed);
        let Joined { ticket, view } = match Box::pin(self.join(session, &registration)).await {
            Ok(joined) => joined,
            Err(error) => return error.into(),
        };
        self.first_fence.get_or_init(|| ticket.fence());
        self.state.joined(&*ticket);
        registration.stand(self.request.entry_of(&*ticket), &self.state);
        let stand = async {
            let (name, id) = (&self.request.name, &*ticket.entry().id);
            tracing::debug!(name = name.as_str(), ticket = id, "took the ticket {id} for {name:?}");
            // Bad news about our own ticket comes first, so it always beats the wake-up that follows it.
            tokio::select! {
                biased;
                () = self.state.unwanted() => End::Unwanted,
                why = session.session.lease().ended() => End::Failed(why),
                end = self.heed_notices(&*ticket) => end,
                Err(end) = self.wait_and_hold(session, &*ticket, &mut registration, view) => end,
            }
        };
        let end = AssertUnwindSafe(stand).catch_unwind().await.unwrap_or_else(|_| runtime::crashed().into());
        if matches!(end, End::Unwanted)
            && let Some(order) = self.state.shared.update(|shared| shared.reserving.take())
        {
            Box::pin(order.carry_out(&self.request.name, &*ticket)).await;
            return Next::Stop(given_up());
        }
        let end = Box::pin(self.name_revoker(session, &*ticket, end)).await;
        Box::pin(self.leave(session, &*ticket, registration, end)).await
    }

    /// A waiter that has been revoked reads by whom, while it still has the ticket.
    async fn name_revoker(&self, session: &SessionHandle, own: &dyn OwnTicket, end: End) -> End {
        let End::Failed(why) = &end else { return end };
        if why.kind() != ErrorKind::Revoked {
            return end;
        }
        *lock(&self.parting) = Some(why.clone());
        let name = &self.request.name;
        match timeout(SETTLE, request::revocation_of(&*session.session, name, own.entry())).await {
            Ok(Ok(why)) => request::revoked(name, why).into(),
            _ => end,
        }
    }

    /// `None` unless the request supersedes. Before it has had a ticket, its fence is zero.
    fn newness(&self) -> Option<Newness> {
        let (terms, fence) = (&self.request.terms, self.first_fence.get().copied().unwrap_or(0));
        terms.supersedes.then_some(Newness { rank: terms.rank, fence })
    }

    async fn while_wanted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.state.unwanted() => Err(given_up()),
            done = work => done,
        }
    }

    /// A dead address fails within the connect timeout. A waiter keeps trying if it has had a session, or
    /// if a server is there but cannot take it yet.
    async fn connect(&self) -> Result<Arc<SessionHandle>> {
        let (name, terms) = (self.request.name.as_str(), &self.request.terms);
        loop {
            let usual = self.sessions.settings.connect_timeout;
            let left = self.time_left().filter(|_| !terms.is_try);
            let patience = left.map_or(usual, |left| left.max(SETTLE * 3 / 4).min(usual));
            match self.sessions.with_room(terms.ttl, patience).await {
                Err(cause)
                    if (cause.is_passing()
                        || self.state.has_joined() && cause.kind() == ErrorKind::Unreachable)
                        && self.time_left() != Some(Duration::ZERO) =>
                {
                    tracing::warn!(name, %cause, "{cause}; still trying");
                    sleep(REOPEN_PAUSE).await;
                }
                session => return session,
            }
        }
    }

    async fn join(&self, session: &SessionHandle, registration: &Registration<'_>) -> Result<Joined> {
        let Request { name, mode, share, terms } = &self.request;
        if !terms.is_try && terms.deadline.is_some_and(|deadline| self.now() - deadline > SETTLE * 3 / 4) {
            // Nothing but other requests can have kept this one from being sent for so long.
            return Err(request::overloaded(name));
        }
        let _joining = session.joining();
        let wish = Wish { label: terms.label.as_deref(), supersede: self.newness(), share: share.as_deref() };
        let data = data::encode(*mode, &self.sessions.settings.owner, wish);
        let join =
            Join { name, mode: *mode, data, list: registration.is_only_waiter(), is_sent: false.into() };
        let (mut enqueue, mut unwanted) =
            (session.session.enqueue(&join), pin!(self.state.unwanted().fuse()));
        let mut is_unwanted = false;
        let mut joining = poll_fn(|context| {
            is_unwanted |= unwanted.as_mut().poll(context).is_ready();
            let may_cancel = || is_unwanted && !join.is_sent.load(Ordering::Relaxed);
            match if may_cancel() { Poll::Pending } else { enqueue.as_mut().poll(context) } {
                Poll::Pending if may_cancel() => Poll::Ready(Err(given_up())),
                joined => joined,
            }
        });
        let patience = self.sessions.settings.connect_timeout;
        loop {
            match timeout(patience, &mut joining).await {
                Ok(joined) => return joined.inspect(|_| self.sessions.note_answer()),
                Err(_) if !self.state.has_joined() && self.sessions.silent_for() >= patience => {
                    self.state.fail(self.sessions.backend.stalled());
                }
                Err(_) => {}
            }
        }
    }

    async fn heed_notices(&self, ticket: &dyn OwnTicket) -> End {
        let (name, mut heard) = (&self.request.name, None);
        while let Notice::Asked(plea) = ticket.notice(heard).await {
            heard = Some(plea);
            match self.state.hear(plea) {
                true => {}
                false if plea == Plea::GiveWay => return request::superseded(name).into(),
                false => return request::revoked(name, None).into(),
            }
        }
        End::Removed
    }

    /// Waits for the front, offers the grant, and watches over the hold. It can only end with a reason.
    async fn wait_and_hold(
        &self,
        SessionHandle { session, .. }: &SessionHandle,
        own: &dyn OwnTicket,
        registration: &mut Registration<'_>,
        view: View,
    ) -> Result<std::convert::Infallible, End> {
        let Self { sessions, request, held_up, state, .. } = self;
        let waiter =
            Waiter { sessions, session: &**session, request, own, siblings: &registration.siblings, held_up };
        let entry = match self.newness() {
            Some(newness) => Box::pin(waiter.reach_front_as_newest(newness)).await?,
            None => waiter.reach_front(view).await?,
        };
        registration.reach_front(&entry);
        own.reach_front();
        let (lease, session) = (session.lease().clone(), Arc::downgrade(session));
        let grant = Grant { entry, fence: own.fence(), lease, evidence: own.evidence(), session };
        tokio::select! {
            biased;
            end = self.offer_and_watch(grant) => Err(end),
            never = sessions.long_holds.keep_noted(state, own) => match never {},
        }
    }

    async fn offer_and_watch(&self, grant: Grant) -> End {
        let (Self { request, held_up, state, .. }, mut accept_by) = (self, None);
        loop {
            match state.review(accept_by) {
                Review::Offer => {
                    grant.lease.fresh().await;
                    state.offer(grant.clone());
                    accept_by = request.terms.claim_within.map(|time| self.now() + time);
                }
                Review::Sleep(None) => state.review_needed().await,
                Review::Sleep(Some(nap)) => drop(timeout(nap, state.review_needed()).await),
                Review::StepBack => {
                    held_up.store(true, Ordering::Relaxed);
                    return End::SteppedBack;
                }
                Review::Overdue => return End::Unwanted,
            }
        }
    }

    async fn leave(
        &self,
        SessionHandle { session, .. }: &SessionHandle,
        own: &dyn OwnTicket,
        registration: Registration<'_>,
        end: End,
    ) -> Next {
        let (name, ticket) = (self.request.name.as_str(), &*own.entry().id);
        let held_since = self.state.withdraw(match (&end, &session.lease().ending()) {
            (End::Failed(why), _) | (_, Some(why)) => lost(why),
            _ => lost_by_removal(),
        });
        let hold = held_since.map(|since| self.now() - since);
        if matches!(end, End::Removed) {
            // Nothing is in the way of a ticket that is gone: only the service can delay its error.
            self.held_up.store(false, Ordering::Relaxed);
        }
        *lock(&self.parting) = match &end {
            End::SteppedBack => Some(request::unready(&self.request.name)),
            End::Failed(why) if why.kind() != ErrorKind::Lost => Some(why.clone()),
            _ => None,
        };
        let clears = registration.at_front
            && self.request.mode == Mode::Exclusive
            && matches!(end, End::Unwanted | End::SteppedBack);
        let entry = self.state.last_entry().filter(|_| matches!(end, End::Unwanted));
        let mut unclosed = None;
        let deleted = {
            let mut deleting = pin!(async {
                if let Some((hold, is_delivered)) = &entry {
                    let close =
                        record::close(&**session, &self.request.name, own.entry(), hold, *is_delivered);
                    unclosed = Box::pin(close).await.err().filter(|_| *is_delivered);
                }
                if clears {
                    registration.clear();
                }
                own.release(clears && !registration.is_followed_by_sibling()).await
            });
            let patience = if hold.is_some() { self.sessions.settings.connect_timeout } else { SETTLE };
            match timeout(patience, &mut deleting).await {
                Ok(deleted) => deleted,
                Err(_) => {
                    match &end {
                        End::Unwanted => self.state.report_release(Err(self.unconfirmed())),
                        End::Removed if hold.is_some() => self.state.report_release(Err(lost_by_removal())),
                        End::Failed(why) if why.kind() != ErrorKind::Lost => {
                            self.state.fail(why.clone());
                        }
                        _ => {}
                    }
                    deleting.await
                }
            }
        };
        if deleted.is_ok() {
            registration.note_deleted();
        }
        drop(registration);
        lock(&self.parting).take();
        let ending = session.lease().ending();
        match &deleted {
            Ok(_) => self.sessions.note_answer(),
            Err(cause) if ending.is_none() => {
                tracing::warn!(name, ticket, %cause, "could not delete our ticket for {name:?}: {cause}")
            }
            Err(_) => {}
        }
        if hold.is_some() || matches!(end, End::Unwanted) {
            if let (Some(hold), Ok(true)) = (hold, &deleted) {
                tracing::debug!(name, ticket, ?hold, "released {:?}", self.request.name);
            }
            self.state.report_release(match deleted {
                // The owner's thread may have found its hold unbroken just before the notice came.
                Ok(true) if !matches!(end, End::Removed) => unclosed.map_or(Ok(()), Err),
                Ok(_) => Err(lost_by_removal()),
                Err(_) if ending.is_some() => Err(self.unconfirmed()),
                Err(error) => Err(error),
            });
            return Next::Stop(given_up());
        }
        match (end, ending) {
            (End::Failed(cause), _) | (End::Removed, Some(cause)) => {
                if cause.kind() == ErrorKind::Lost {
                    let news = format!("the session expired while waiting for {:?}", self.request.name);
                    tracing::warn!(name, ticket, %cause, "{news}; joining the queue again at the back");
                }
                cause.into()
            }
            (End::Removed, None) => Next::Stop(request::removed(&self.request.name)),
            _ => Next::StepBack,
        }
    }

    /// Keeps the timeout when the service does not answer in time for the acquire loop to keep it.
    async fn enforce_deadline(&self) {
        let Request { name, terms, .. } = &self.request;
        if let Some(deadline) = terms.deadline {
            // A `try` gets its connect timeout once, not again for each offer that is taken back.
            let due = if terms.is_try { deadline + self.sessions.settings.connect_timeout } else { deadline };
            // Two sleeps, since a process that was stopped past the deadline asks only when it wakes.
            sleep(due - self.now()).await;
            sleep(SETTLE).await;
            loop {
                let why = match (self.sessions.silent_for() < SETTLE, self.held_up.load(Ordering::Relaxed)) {
                    (true, true) => terms.busy(name),
                    _ if self.sessions.is_overloaded() => request::overloaded(name),
                    _ => self.sessions.backend.stalled(),
                };
                let why = lock(&self.parting).take().unwrap_or(why);
                if self.state.fail(why) {
                    break;
                }
                self.state.ungranted().await;
                // An offer that was taken back may come again. One that was declined will not.
                if lock(&self.parting).is_none() {
                    sleep(SETTLE).await;
                }
            }
        }
        std::future::pending().await
    }

    fn now(&self) -> Moment {
        self.sessions.runtime.now()
    }

    fn time_left(&self) -> Option<Duration> {
        self.request.terms.deadline.map(|deadline| deadline - self.now())
    }

    fn unconfirmed(&self) -> Error {
        let (name, address) = (&self.request.name, self.sessions.backend.address());
        let message = format!(
            "{address} has not confirmed the release of {name:?}; the ticket goes when the service is back, or \
             with its session"
        );
        Error::new(ErrorKind::Unreachable, message)
    }
}
