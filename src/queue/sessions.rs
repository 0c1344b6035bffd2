//! A client's sessions: as few as will do for each TTL in use, opened on demand and replaced when they end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::long_holds::LongHolds;
use super::siblings::SiblingsByName;
use crate::model::data::Owner;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::runtime::watched::{Watched, lock};
use crate::runtime::{AtExit, CleanUp, Moment, Runtime, tell_at_exit};
use crate::store::{Backend, Session};

/// How long past a deadline the service may take to answer before it counts as unreachable.
pub(crate) const SETTLE: Duration = Duration::from_millis(400);
/// Between one session's end and the next, so that a server that keeps dropping them is not hammered.
pub(crate) const REOPEN_PAUSE: Duration = Duration::from_millis(50);
/// With this many requests under way, one that is late on a good connection is late because of them.
const CROWD: usize = 64;

pub(crate) struct Sessions {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) settings: Settings,
    groups: Mutex<BTreeMap<Duration, Arc<Group>>>,
    /// When the service last answered a request about a ticket.
    heard: Mutex<Moment>,
    closed: Watched<bool>,
    /// The sessions whose end the service has yet to confirm.
    closing: Mutex<Vec<Arc<SessionHandle>>>,
    pub(super) opened: Notify,
    pub(super) long_holds: Arc<LongHolds>,
    this: Weak<Self>,
    /// How many tickets' tasks are running.
    pub(super) tasks: Watched<usize>,
    /// How many reservations are being made, or taken back.
    pub(super) unsettled: Watched<usize>,
}

pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) owner: Owner,
}

/// The sessions of one TTL. There is more than one only while the first has no room.
#[derive(Default)]
struct Group {
    opening: tokio::sync::Mutex<()>,
    handles: Mutex<Vec<Arc<SessionHandle>>>,
    /// When an attempt last failed for a [passing](Error::passing) cause, and how.
    passing: Mutex<Option<(Moment, Error)>>,
    /// The session that was given the latest ticket.
    latest: tokio::sync::Mutex<Weak<SessionHandle>>,
}

/// A session and our tickets on it. The session is closed when the last user lets go.
pub(crate) struct SessionHandle {
    pub(crate) session: Arc<dyn Session>,
    pub(super) siblings: SiblingsByName,
    /// How many of its tickets are being made.
    joins: Watched<usize>,
    runtime: Arc<dyn Runtime>,
    close_patience: Mutex<Option<Duration>>,
}

impl Sessions {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, backend: Arc<dyn Backend>, settings: Settings) -> Arc<Self> {
        let (groups, heard, closed, closing, opened, long_holds, tasks, unsettled) = Default::default();
        Arc::new_cyclic(|this| Self {
            runtime,
            backend,
            settings,
            groups,
            heard,
            closed,
            closing,
            opened,
            long_holds,
            this: this.clone(),
            tasks,
            unsettled,
        })
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.runtime.check_process()?;
        if self.closed.read(|closed| *closed) { Err(closed()) } else { Ok(()) }
    }

    pub(super) async fn closed(&self) -> Error {
        self.closed.when(|closed| *closed).await;
        closed()
    }

    pub(super) fn note_answer(&self) {
        *lock(&self.heard) = self.runtime.now();
    }

    pub(super) fn silent_for(&self) -> Duration {
        self.runtime.now() - *lock(&self.heard)
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.tasks.read(|tasks| *tasks >= CROWD)
            && self.live().iter().any(|handle| handle.session.lease().is_connected())
    }

    /// A live session for a new ticket, opened within `patience` if there is none.
    pub(super) async fn with_room(&self, ttl: Duration, patience: Duration) -> Result<Arc<SessionHandle>> {
        let group = self.group(ttl);
        loop {
            let handle = self.find_or_open(&group, ttl, patience, |session| session.has_room()).await?;
            group.turn_to(&handle, self.settings.connect_timeout).await;
            if handle.session.has_room() {
                return Ok(handle);
            }
        }
    }

    /// A live session for a question.
    pub(crate) async fn any(&self, patience: Duration) -> Result<Arc<SessionHandle>> {
        let ttl = self.settings.ttl;
        self.find_or_open(&self.group(ttl), ttl, patience, |_| true).await
    }

    async fn find_or_open(
        &self,
        group: &Group,
        ttl: Duration,
        patience: Duration,
        suits: fn(&dyn Session) -> bool,
    ) -> Result<Arc<SessionHandle>> {
        self.check_open()?;
        if let Some(handle) = group.find(suits) {
            return Ok(handle);
        }
        let began = self.runtime.now();
        let open = async {
            // A little longer than whoever is opening may take, so as to learn how that went.
            let opening = timeout(patience.saturating_add(SETTLE / 5), group.opening.lock());
            let _opening = opening.await.map_err(|_| self.backend.stalled())?;
            if let Some(handle) = group.find(suits) {
                return Ok(handle);
            }
            let session = self.backend.open(ttl, began + patience - self.runtime.now()).await;
            let session = session.inspect_err(|error| {
                if error.is_passing() {
                    *lock(&group.passing) = Some((self.runtime.now(), error.clone()));
                }
            })?;
            let (address, granted) = (self.backend.address(), session.lease().ttl());
            let (siblings, runtime) = (SiblingsByName::default(), self.runtime.clone());
            let close_patience = Mutex::new(Some(self.settings.connect_timeout));
            let handle = Arc::new(SessionHandle {
                session,
                siblings,
                joins: Watched::default(),
                runtime,
                close_patience,
            });
            lock(&group.handles).push(handle.clone());
            self.opened.notify_waiters();
            granted.inspect(|_| tell_at_exit(self.this.clone()));
            match granted {
                Some(ttl) => tracing::debug!(address, ?ttl, "connected to {address} with a TTL of {ttl:?}"),
                None => tracing::debug!(address, "using {address}"),
            }
            Ok(handle)
        };
        let opened: Result<_> = tokio::select! {
            biased;
            why = self.closed() => Err(why),
            handle = Box::pin(open) => handle,
        };
        // Those who waited for another's attempt had no time left to find the cause themselves.
        opened.map_err(|error| match lock(&group.passing).clone() {
            Some((at, cause)) if at >= began && error.kind() == ErrorKind::Unreachable => cause,
            _ => error,
        })
    }

    fn group(&self, ttl: Duration) -> Arc<Group> {
        let mut groups = lock(&self.groups);
        if !groups.contains_key(&ttl) {
            // A caller that computes its TTLs must not pile up sessions.
            groups.retain(|&ttl, group| {
                ttl == self.settings.ttl
                    || Arc::strong_count(group) > 1
                    || lock(&group.handles).iter().any(is_used)
            });
        }
        groups.entry(ttl).or_default().clone()
    }

    /// Ends a session, which is closed once its tickets' tasks have let go of it. Its waiters join again.
    pub(super) fn discard(&self, handle: &SessionHandle, why: Error) {
        handle.session.lease().end(Error::new(ErrorKind::Lost, why.to_string()));
        lock(&self.groups).values().for_each(|group| lock(&group.handles).retain(|handle| handle.is_live()));
    }

    /// Puts a question to the service from any executor, within the connect timeout.
    pub(crate) async fn ask<T, F, Q>(self: &Arc<Self>, question: Q) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
        Q: Fn(Arc<dyn Session>) -> F + Send + 'static,
    {
        let this = self.clone();
        let work = async move {
            let deadline = this.runtime.now() + this.settings.connect_timeout;
            loop {
                let handle = this.any(deadline - this.runtime.now()).await?;
                let answer = question(handle.session.clone());
                match timeout((deadline - this.runtime.now()).max(SETTLE), answer).await {
                    Ok(Err(error))
                        if error.kind() == ErrorKind::Lost
                            && this.runtime.now() + REOPEN_PAUSE < deadline =>
                    {
                        sleep(REOPEN_PAUSE).await
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::Lost => return Err(this.backend.stalled()),
                    Ok(answer) => return answer,
                    Err(_) => return Err(this.backend.stalled()),
                }
            }
        };
        self.runtime.run(work).await
    }

    /// Deletes anyone's ticket or reservation, on any session.
    pub(crate) async fn remove(self: &Arc<Self>, name: &Name, ticket: &Entry) -> Result<()> {
        let (name, ticket) = (name.clone(), ticket.clone());
        let remove = self.ask(move |session| {
            let (name, ticket) = (name.clone(), ticket.clone());
            async move { session.remove(&name, &ticket).await }
        });
        remove.await
    }

    pub(super) fn live(&self) -> Vec<Arc<SessionHandle>> {
        lock(&self.groups).values().flat_map(|group| group.live()).collect()
    }

    /// Has every holder look at its lease now.
    pub(crate) fn review_holds(&self) {
        self.live()
            .iter()
            .flat_map(|handle| handle.siblings.states())
            .for_each(|state| state.ask_for_review());
    }

    /// Waits for the recorded holds that have been dropped, which need their session to say how they ended, and for
    /// the reservations that are under way.
    async fn last_words(&self) {
        self.unsettled.when(|count| *count == 0).await;
        let states = Vec::from_iter(self.live().iter().flat_map(|handle| handle.siblings.states()));
        for state in states.into_iter().filter(|state| state.is_closing_record()) {
            state.shared.when(|shared| shared.released.is_some()).await;
        }
    }

    /// Ends every session. Guards are lost before any ticket goes. A later call goes on waiting.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        let work = async move {
            let _ = timeout(this.settings.connect_timeout, this.last_words()).await;
            this.closed.set(true);
            lock(&this.closing).extend(this.live());
            lock(&this.groups).clear();
            let closing = lock(&this.closing).clone();
            closing.iter().for_each(|handle| handle.session.lease().end(closed()));
            let finish = async {
                try_join_all(closing.iter().map(|handle| handle.close())).await?;
                this.tasks.when(|tasks| *tasks == 0).await;
                lock(&this.closing).clear();
                Ok(())
            };
            timeout(this.settings.connect_timeout, finish).await.map_err(|_| this.backend.stalled())?
        };
        self.runtime.run(work).await
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        if !self.runtime.is_inherited() {
            self.long_holds.stop();
        }
    }
}

/// A session stays for its TTL if another thread may still be at work under one of its guards.
impl AtExit for Sessions {
    fn at_exit(self: Arc<Self>, is_last_thread: bool) {
        let clean_up = CleanUp::begin();
        self.runtime.clone().spawn(Box::pin(async move {
            self.last_words().await;
            let mut live = self.live();
            live.retain(|handle| {
                is_last_thread || !handle.siblings.states().iter().any(|state| state.may_hold())
            });
            live.iter().for_each(|handle| handle.session.lease().end(closed()));
            let _ = try_join_all(live.iter().map(|handle| handle.close())).await;
            drop(clean_up);
        }));
    }
}

impl Group {
    fn live(&self) -> Vec<Arc<SessionHandle>> {
        lock(&self.handles).iter().filter(|handle| handle.is_live()).cloned().collect()
    }

    /// Lets another session finish its joins first. Otherwise the tickets of a burst would alternate between the two, out
    /// of the order of their requests, and none could hand over to the next in memory.
    async fn turn_to(&self, handle: &Arc<SessionHandle>, patience: Duration) {
        let mut latest = self.latest.lock().await;
        if let Some(other) = latest.upgrade().filter(|other| !Arc::ptr_eq(other, handle)) {
            let _ = timeout(patience, other.joins.when(|joins| *joins == 0)).await;
        }
        *latest = Arc::downgrade(handle);
    }

    /// The first live session that suits. Those that have ended are forgotten, and so are idle ones after it.
    fn find(&self, suits: fn(&dyn Session) -> bool) -> Option<Arc<SessionHandle>> {
        let mut found = None;
        lock(&self.handles).retain(|handle| {
            let is_kept = handle.is_live() && (found.is_none() || is_used(handle));
            if is_kept && found.is_none() && suits(&*handle.session) {
                found = Some(handle.clone());
            }
            is_kept
        });
        found
    }
}

fn is_used(handle: &Arc<SessionHandle>) -> bool {
    Arc::strong_count(handle) > 1
}

/// Counts as a join of its session until it is dropped.
pub(super) struct Joining<'a>(&'a SessionHandle);

impl Drop for Joining<'_> {
    fn drop(&mut self) {
        self.0.joins.update(|joins| *joins -= 1);
    }
}

impl SessionHandle {
    pub(super) fn joining(&self) -> Joining<'_> {
        self.joins.update(|joins| *joins += 1);
        Joining(self)
    }

    fn is_live(&self) -> bool {
        self.session.lease().ending().is_none()
    }

    async fn close(&self) -> Result<()> {
        // If this is cancelled, the drop tries again.
        let closed = self.session.close().await;
        lock(&self.close_patience).take();
        closed
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        let session = self.session.clone();
        if self.runtime.is_inherited() {
            // The session is the parent's, and its clean-up must not run here.
            return std::mem::forget(session);
        }
        let Some(patience) = lock(&self.close_patience).take() else { return };
        session.lease().end(closed());
        let clean_up = CleanUp::begin();
        self.runtime.spawn(Box::pin(async move {
            let _ = timeout(patience, session.close()).await;
            drop(clean_up);
        }));
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client was closed")
}
