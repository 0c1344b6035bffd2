//! A client's sessions: one for each TTL in use, opened on demand and replaced when it ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::siblings::Lines;
use crate::model::data::Owner;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::{Watched, lock};
use crate::runtime::{CleanUp, Moment, Runtime};
use crate::store::{Backend, Session};

/// How long past a deadline the service may take to answer before it counts as unreachable.
pub(crate) const SETTLE: Duration = Duration::from_millis(400);
/// Between one session's end and the next, so that a server that keeps dropping them is not hammered.
pub(crate) const REOPEN_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Sessions {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) settings: Settings,
    seats: Mutex<BTreeMap<Duration, Arc<Seat>>>,
    /// When the service last answered a request about a ticket.
    heard: Mutex<Moment>,
    closed: Watched<bool>,
    /// How many tickets' tasks are running.
    pub(super) tasks: Watched<usize>,
}

pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) owner: Owner,
}

#[derive(Default)]
struct Seat {
    opening: tokio::sync::Mutex<()>,
    link: Mutex<Option<Arc<Link>>>,
}

/// A session and our tickets on it. The session is closed when the last user lets go.
pub(crate) struct Link {
    pub(crate) session: Arc<dyn Session>,
    pub(super) lines: Lines,
    runtime: Arc<dyn Runtime>,
    close_patience: Mutex<Option<Duration>>,
}

impl Sessions {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, backend: Arc<dyn Backend>, settings: Settings) -> Arc<Self> {
        let (seats, heard, closed, tasks) = Default::default();
        Arc::new(Self { runtime, backend, settings, seats, heard, closed, tasks })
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

    /// The live session with this TTL, opened within `patience` if there is none.
    pub(crate) async fn link(&self, ttl: Duration, patience: Duration) -> Result<Arc<Link>> {
        self.check_open()?;
        let seat = self.seat(ttl);
        if let Some(link) = seat.live() {
            return Ok(link);
        }
        let deadline = self.runtime.now() + patience;
        let open = async {
            let _turn = timeout(patience, seat.opening.lock()).await.map_err(|_| self.backend.stalled())?;
            if let Some(link) = seat.live() {
                return Ok(link);
            }
            let session = self.backend.open(ttl, deadline - self.runtime.now()).await?;
            match session.lease().ttl() {
                Some(granted) => {
                    tracing::debug!("connected to {} with a TTL of {granted:?}", self.backend.address())
                }
                None => tracing::debug!("using {}", self.backend.address()),
            }
            let close_patience = Mutex::new(Some(self.settings.connect_timeout));
            let link = Arc::new(Link {
                session,
                lines: Lines::default(),
                runtime: self.runtime.clone(),
                close_patience,
            });
            *lock(&seat.link) = Some(link.clone());
            Ok(link)
        };
        tokio::select! {
            biased;
            why = self.closed() => Err(why),
            link = Box::pin(open) => link,
        }
    }

    fn seat(&self, ttl: Duration) -> Arc<Seat> {
        let mut seats = lock(&self.seats);
        if !seats.contains_key(&ttl) {
            // A caller that computes its TTLs must not pile up sessions.
            seats.retain(|&ttl, seat| {
                ttl == self.settings.ttl || Arc::strong_count(seat) > 1 || seat.is_used()
            });
        }
        seats.entry(ttl).or_default().clone()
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
                let link = this.link(this.settings.ttl, deadline - this.runtime.now()).await?;
                let answer = question(link.session.clone());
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

    /// Ends every session. Guards are lost before any ticket goes.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        let work = async move {
            this.closed.set(true);
            let seats = std::mem::take(&mut *lock(&this.seats));
            let links: Vec<_> = seats.values().filter_map(|seat| seat.live()).collect();
            links.iter().for_each(|link| link.session.lease().end(closed()));
            let finish = async {
                try_join_all(links.iter().map(|link| link.close())).await?;
                this.tasks.when(|tasks| *tasks == 0).await;
                Ok(())
            };
            timeout(this.settings.connect_timeout, finish).await.map_err(|_| this.backend.stalled())?
        };
        self.runtime.run(work).await
    }
}

impl Seat {
    fn live(&self) -> Option<Arc<Link>> {
        lock(&self.link).clone().filter(|link| link.session.lease().ending().is_none())
    }

    fn is_used(&self) -> bool {
        lock(&self.link).as_ref().is_some_and(|link| Arc::strong_count(link) > 1)
    }
}

impl Link {
    async fn close(&self) -> Result<()> {
        // If this is cancelled, the drop tries again.
        let closed = self.session.close().await;
        lock(&self.close_patience).take();
        closed
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let session = self.session.clone();
        if self.runtime.is_inherited() {
            // The session is the parent's, and its clean-up must not run here.
            return std::mem::forget(session);
        }
        let Some(patience) = lock(&self.close_patience).take() else { return };
        session.lease().end(closed());
        let chore = CleanUp::begin();
        self.runtime.spawn(Box::pin(async move {
            let _ = timeout(patience, session.close()).await;
            drop(chore);
        }));
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client was closed")
}
