//! The life of a request for a lock: join, wait, hold, release, and join again when that is called for.
//!
//! Every ticket that is made is released here, on every path. The owner may be told of a failure sooner,
//! so that a timeout holds on a frozen server, but the task goes on until the ticket is gone.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::acquire::Waiter;
use super::sessions::{Link, REOPEN_PAUSE, SETTLE, Sessions};
use super::siblings::Member;
use super::ticket_state::{self, Grant, Place, Review, Stake};
use crate::model::data;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::{Entry, Mode};
use crate::runtime::{self, Moment};
use crate::store::{Join, Joined, Notice, OwnTicket, View};

const REMOVED: &str = "its ticket was removed";

pub(crate) struct Request {
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) ttl: Duration,
    /// When to stop waiting for other tickets.
    pub(crate) deadline: Option<Moment>,
    pub(crate) is_try: bool,
    pub(crate) claim_within: Option<Duration>,
}

impl Request {
    pub(super) fn busy(&self) -> Error {
        busy(&self.name, self.is_try)
    }
}

pub(crate) fn busy(name: &Name, is_try: bool) -> Error {
    let message =
        if is_try { format!("{name:?} is busy") } else { format!("timed out waiting for {name:?}") };
    Error::new(ErrorKind::Busy, message)
}

pub(crate) fn unready(name: &Name) -> Error {
    Error::new(ErrorKind::Busy, format!("gave up on {name:?}: its turn came, but it was not ready in time"))
}

pub(crate) fn removed(name: &Name) -> Error {
    Error::new(ErrorKind::Revoked, format!("the ticket for {name:?} was removed while it waited"))
}

/// How long a request stays out of the queue after it has stepped back `times` times before.
pub(crate) fn back_off(times: u32) -> Duration {
    Duration::from_millis(50 << times.min(5)).min(Duration::from_secs(1))
}

/// Why a ticket is about to be released.
pub(super) enum End {
    Unwanted,
    SteppedBack,
    Removed,
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What follows once it has been.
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

pub(crate) fn start(sessions: &Arc<Sessions>, request: Request) -> Result<Stake> {
    sessions.check_open()?;
    let place = Place::new(sessions.runtime.clone(), request.name.clone());
    sessions.tasks.update(|tasks| *tasks += 1);
    let life = Life { sessions: sessions.clone(), request, place: place.clone(), held_up: false.into() };
    sessions.runtime.spawn(Box::pin(async move {
        tokio::select! {
            biased;
            why = life.take_turns() => life.place.finish(why),
            () = life.enforce_deadline() => {}
        }
    }));
    Ok(Stake(place))
}

struct Life {
    sessions: Arc<Sessions>,
    request: Request,
    place: Arc<Place>,
    /// Whether anything but the service has kept the request waiting. Only then may it be called busy.
    held_up: AtomicBool,
}

impl Drop for Life {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.place.finish(runtime::crashed());
        }
        self.sessions.tasks.update(|tasks| *tasks -= 1);
    }
}

impl Life {
    async fn take_turns(&self) -> Error {
        let (name, mut steps_back, mut has_joined) = (&self.request.name, 0, false);
        loop {
            let (pause, too_late) = match self.take_turn(&mut has_joined).await {
                Next::Stop(why) => return why,
                Next::Rejoin => {
                    self.held_up.store(false, Ordering::Relaxed);
                    (REOPEN_PAUSE, self.sessions.backend.stalled())
                }
                Next::StepBack => {
                    tracing::debug!("not ready for {name:?}; going to the back of the queue");
                    steps_back += 1;
                    (back_off(steps_back - 1), unready(name))
                }
            };
            // A `try` that met an old, dead session has not been answered yet.
            let left = self.time_left().filter(|_| has_joined || !self.request.is_try);
            tokio::select! {
                biased;
                () = self.place.unwanted() => return ticket_state::ended(),
                why = self.sessions.closed() => return why,
                () = sleep(left.map_or(pause, |left| left.min(pause))) => {}
            }
            if left.is_some_and(|left| left <= pause) {
                return too_late;
            }
        }
    }

    /// One ticket, from its making to its deletion.
    async fn take_turn(&self, has_joined: &mut bool) -> Next {
        let link = tokio::select! {
            biased;
            () = self.place.unwanted() => return Next::Stop(ticket_state::ended()),
            link = Box::pin(self.connect(*has_joined)) => match link {
                Ok(link) => link,
                Err(error) => return error.into(),
            },
        };
        let mut member = link.lines.arrive(&self.request.name);
        self.held_up.fetch_or(member.line.ends_with_rival(self.request.mode), Ordering::Relaxed);
        let Joined { ticket, view } = match Box::pin(self.enqueue(&link, &member, *has_joined)).await {
            Ok(joined) => joined,
            Err(error) => return error.into(),
        };
        *has_joined = true;
        member.stand(ticket.entry(), &self.place);
        self.place.stand(ticket.entry());
        tracing::debug!("took the ticket {} for {:?}", ticket.entry().id, self.request.name);
        // Bad news about our own ticket comes first, so it always beats the wake-up that follows it.
        let end = tokio::select! {
            biased;
            () = self.place.unwanted() => End::Unwanted,
            why = link.session.lease().ended() => End::Failed(why),
            end = self.heed_notices(&*ticket) => end,
            Err(end) = self.serve(&link, &*ticket, &mut member, view) => end,
        };
        Box::pin(self.release(&link, &*ticket, member, end)).await
    }

    /// The first session must come within the connect timeout. A waiter that has lost one keeps trying.
    async fn connect(&self, has_joined: bool) -> Result<Arc<Link>> {
        loop {
            let usual = self.sessions.settings.connect_timeout;
            let left = self.time_left().filter(|_| !self.request.is_try);
            let patience = left.map_or(usual, |left| left.max(SETTLE * 3 / 4).min(usual));
            match self.sessions.link(self.request.ttl, patience).await {
                Err(error) if has_joined && error.kind() == ErrorKind::Unreachable && !self.is_late() => {
                    tracing::warn!("{error}; still trying");
                    sleep(REOPEN_PAUSE).await;
                }
                link => return link,
            }
        }
    }

    async fn enqueue(&self, link: &Link, member: &Member<'_>, has_joined: bool) -> Result<Joined> {
        let Request { name, mode, label, .. } = &self.request;
        let data = data::encode(*mode, &self.sessions.settings.owner, label.as_deref());
        let join = Join { name, mode: *mode, data, list: member.is_only_waiter(), is_sent: false.into() };
        let mut joining = link.session.enqueue(&join);
        let patience = self.sessions.settings.connect_timeout;
        loop {
            match timeout(patience, &mut joining).await {
                Ok(joined) => return joined.inspect(|_| self.sessions.note_answer()),
                Err(_) if !has_joined && self.sessions.silent_for() >= patience => {
                    self.place.fail(self.sessions.backend.stalled());
                }
                Err(_) => {}
            }
        }
    }

    async fn heed_notices(&self, ticket: &dyn OwnTicket) -> End {
        while ticket.notice().await == Notice::Revoked {
            if !self.place.revoke() {
                let message = format!("the ticket for {:?} was revoked while it waited", self.request.name);
                return Error::new(ErrorKind::Revoked, message).into();
            }
        }
        End::Removed
    }

    /// Waits for the front, offers the grant, and watches over the hold. It can only end with a reason.
    async fn serve(
        &self,
        link: &Link,
        own: &dyn OwnTicket,
        member: &mut Member<'_>,
        view: View,
    ) -> Result<std::convert::Infallible, End> {
        let (session, request) = (&*link.session, &self.request);
        let (sessions, held_up) = (&self.sessions, &self.held_up);
        let waiter = Waiter { sessions, session, request, own, line: &member.line, held_up };
        let slot = waiter.reach_front(view).await?;
        member.reach_front();
        let lease = session.lease();
        let entry = Entry { slot, ..own.entry().clone() };
        let grant = Grant { entry, fence: own.fence(), lease: lease.clone(), evidence: own.evidence() };
        loop {
            lease.fresh().await;
            self.place.offer(grant.clone());
            let claim_by = request.claim_within.map(|time| self.sessions.runtime.now() + time);
            loop {
                match self.place.review(claim_by) {
                    Review::Sleep(None) => self.place.prodded().await,
                    Review::Sleep(Some(nap)) => drop(timeout(nap, self.place.prodded()).await),
                    Review::OfferAgain => break,
                    Review::StepBack => {
                        held_up.store(true, Ordering::Relaxed);
                        return Err(End::SteppedBack);
                    }
                    Review::Overdue => return Err(End::Unwanted),
                }
            }
        }
    }

    async fn release(&self, link: &Link, ticket: &dyn OwnTicket, member: Member<'_>, end: End) -> Next {
        let name = &self.request.name;
        let held = match (&end, &link.session.lease().ending()) {
            (End::Failed(why), _) | (_, Some(why)) => self.place.withdraw(&why.to_string()),
            _ => self.place.withdraw(REMOVED),
        };
        if matches!(end, End::Removed) {
            // Nothing is in the way of a ticket that is gone: only the service can delay its error.
            self.held_up.store(false, Ordering::Relaxed);
        }
        let clears = member.at_front
            && self.request.mode == Mode::Exclusive
            && matches!(end, End::Unwanted | End::SteppedBack);
        if clears {
            member.clear();
        }
        let mut deleting = pin!(ticket.release(clears && !member.is_followed_by_sibling()));
        let patience = if held { self.sessions.settings.connect_timeout } else { SETTLE };
        let deleted = match timeout(patience, &mut deleting).await {
            Ok(deleted) => deleted,
            Err(_) => {
                match &end {
                    End::Unwanted => self.place.report_release(Err(self.unconfirmed())),
                    End::Removed if held => self.place.report_release(Err(ticket_state::lost(REMOVED))),
                    End::Failed(why) if why.kind() != ErrorKind::Lost => drop(self.place.fail(why.clone())),
                    _ => {}
                }
                deleting.await
            }
        };
        drop(member);
        let ending = link.session.lease().ending();
        match &deleted {
            Ok(_) => self.sessions.note_answer(),
            Err(error) if ending.is_none() => {
                tracing::warn!("could not delete our ticket for {name:?}: {error}")
            }
            Err(_) => {}
        }
        if held || matches!(end, End::Unwanted) {
            self.place.report_release(match deleted {
                // The owner's thread may have found its hold unbroken just before the notice came.
                Ok(true) if !matches!(end, End::Removed) => Ok(()),
                Ok(_) => Err(ticket_state::lost(REMOVED)),
                Err(_) if ending.is_some() => Err(self.unconfirmed()),
                Err(error) => Err(error),
            });
            return Next::Stop(ticket_state::ended());
        }
        let next = match (end, ending) {
            (End::Failed(why), _) | (End::Removed, Some(why)) => why.into(),
            (End::Removed, None) => Next::Stop(removed(name)),
            _ => Next::StepBack,
        };
        if matches!(next, Next::Rejoin) {
            tracing::warn!(
                "the session expired while waiting for {name:?}; joining the queue again at the back"
            );
        }
        next
    }

    /// Keeps the timeout when the service does not answer in time for the acquire loop to keep it.
    async fn enforce_deadline(&self) {
        if let Some(left) = self.time_left() {
            let mut extra =
                if self.request.is_try { self.sessions.settings.connect_timeout } else { Duration::ZERO };
            sleep(left).await;
            loop {
                self.place.ungranted().await;
                // A `try` gets its connect timeout once, not again for each offer that is taken back.
                sleep(std::mem::take(&mut extra).saturating_add(SETTLE)).await;
                let is_busy = self.held_up.load(Ordering::Relaxed) && self.sessions.silent_for() < SETTLE;
                let why = if is_busy { self.request.busy() } else { self.sessions.backend.stalled() };
                if self.place.fail(why) {
                    break;
                }
            }
        }
        std::future::pending().await
    }

    fn time_left(&self) -> Option<Duration> {
        self.request.deadline.map(|deadline| deadline - self.sessions.runtime.now())
    }

    fn is_late(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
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
