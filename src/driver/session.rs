//! One session on a service, and its requests. Each ends with an answer or with the session.
//!
//! A session is over only when the service says so, when it refuses us, or when we close it. No silence ends
//! it, since a service that was down keeps its sessions, and with them our places in its queues.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use super::connection::{Connection, Health};
use super::dialer::Dialer;
use super::pace::Pace;
use super::service::{Begun, Fault, Service};
use crate::model::error::{Error, Result};
use crate::runtime::watched::{Watched, lock};
use crate::runtime::{Moment, Runtime};
use crate::store::lease::Lease;

/// Only heartbeats are timed, since any other request may be slow for good reason. One that takes this long
/// asks for a heartbeat.
const OVERDUE: Duration = Duration::from_millis(500);

pub(crate) struct Driver<S: Service> {
    pub(crate) service: Arc<S>,
    pub(crate) state: S::State,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) ttl: Duration,
    pub(super) dialer: Arc<Dialer<S>>,
    pub(super) pace: Pace,
    pub(super) current: Mutex<Arc<Connection<S>>>,
    /// Held by whoever looks after the connection.
    pub(super) dialing: tokio::sync::Mutex<()>,
    /// How many need the connection. The last hangs up.
    pub(super) users: AtomicUsize,
    pub(super) wants_beat: AtomicBool,
    pub(super) replan: Notify,
    pub(super) fate: Watched<Fate>,
    pub(super) joins: Semaphore,
    /// How many tickets may stand, and how much they weigh together.
    pub(super) tenancies: Mutex<(usize, usize)>,
}

/// What becomes of the session on the service.
#[derive(Clone)]
pub(super) enum Fate {
    /// It is ours to close.
    Open,
    /// It has failed here while the service still keeps it. Its holders had no warning, so their tickets
    /// must stay for the rest of the TTL.
    RunsOut,
    Over(Result<()>),
}

impl<S: Service> Driver<S> {
    pub(super) fn new(dialer: Arc<Dialer<S>>, member: usize, begun: Begun<S>, since: Moment) -> Self {
        let (Begun { state, wire, ttl }, runtime) = (begun, dialer.runtime.clone());
        Self {
            service: dialer.service.clone(),
            state,
            lease: Lease::timed(runtime.clone(), ttl, since),
            ttl,
            pace: Pace::new(ttl, dialer.service.seed()),
            current: Mutex::new(Arc::new(Connection::new(wire, member, runtime.now()))),
            runtime,
            dialer,
            dialing: tokio::sync::Mutex::default(),
            users: 0.into(),
            wants_beat: false.into(),
            replan: Notify::new(),
            fate: Watched::new(Fate::Open),
            joins: Semaphore::new(S::MOST_JOINS),
            tenancies: Mutex::default(),
        }
    }

    /// Makes a request until it is answered. It must do no harm if it is applied twice, or late.
    pub(crate) async fn call<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        mut request: impl FnMut(Arc<Connection<S>>) -> F,
    ) -> Result<T> {
        loop {
            if let Some(answer) = self.attempt(&mut request).await? {
                return Ok(answer);
            }
        }
    }

    /// Makes a request once: when first polled, or else on the next connection. `None` means that it may or
    /// may not have been applied.
    pub(crate) async fn attempt<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        request: impl FnOnce(Arc<Connection<S>>) -> F,
    ) -> Result<Option<T>> {
        let attempt = async {
            let connection = self.connection().await;
            tokio::select! {
                biased;
                outcome = self.exchange(&connection, || request(connection.clone())) => outcome,
                never = self.worry() => match never {},
            }
        };
        match self.while_live(attempt).await? {
            Ok(answer) => Ok(Some(answer)),
            Err(Fault::Unknown(_) | Fault::Passing(_)) => Ok(None),
            Err(Fault::Refused(error)) => Err(error),
            Err(Fault::Expired) => Err(self.give_up(Fault::Expired)),
        }
    }

    /// Runs `work` unless the session is over, and until it is.
    pub(crate) async fn while_live<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.lease.ending().map_or(Ok(()), Err)?;
        tokio::select! {
            biased;
            done = work => Ok(done),
            why = self.lease.ended() => Err(why),
        }
    }

    /// The latest connection, whatever has become of it.
    pub(crate) fn current(&self) -> Arc<Connection<S>> {
        lock(&self.current).clone()
    }

    /// The connection that is in use, or else the next.
    pub(crate) async fn connection(&self) -> Arc<Connection<S>> {
        loop {
            let connection = self.current();
            if connection.health() < Health::Lost {
                return connection;
            }
            connection.health.when(|health| *health == Health::Replaced).await;
        }
    }

    /// Runs `request` for as long as `connection` is in use, and gives that up if the outcome casts doubt on it.
    pub(crate) async fn exchange<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        connection: &Connection<S>,
        request: impl FnOnce() -> F,
    ) -> Result<T, Fault> {
        let outcome = tokio::select! {
            biased;
            outcome = request(), if connection.health() < Health::Lost => outcome,
            () = connection.lost() => Err(Fault::Unknown("the connection was given up".into())),
        };
        if let Err(Fault::Unknown(cause) | Fault::Passing(cause)) = &outcome
            && self.mark(connection, Health::Lost)
        {
            self.dialer.note_trouble(connection.member, cause);
        }
        outcome
    }

    /// Says why the service keeps a request waiting, in case that runs out of time.
    #[cfg(feature = "postgres")]
    pub(crate) fn explain_stall(&self, cause: &str) {
        self.dialer.explain_stall(cause.into());
    }

    pub(super) fn mark(&self, connection: &Connection<S>, health: Health) -> bool {
        let was_in_use = connection.mark(health);
        if was_in_use {
            self.lease.note_connection(health == Health::Good);
        }
        was_in_use
    }

    async fn worry(&self) -> std::convert::Infallible {
        loop {
            sleep(OVERDUE).await;
            self.wants_beat.store(true, Ordering::Relaxed);
            self.replan_beat();
        }
    }

    /// Has the heartbeat ask [`Service::next_beat`] again.
    pub(crate) fn replan_beat(&self) {
        self.replan.notify_one();
    }

    /// Ends the session here for a refusal or an expiry, with no request. Returns why it is over.
    pub(crate) fn give_up(&self, fault: Fault) -> Error {
        match fault {
            Fault::Refused(why) if self.lease.ending().is_none() => {
                self.fate.set(Fate::RunsOut);
                self.lease.end(why);
            }
            Fault::Expired => self.fate.set(Fate::Over(Ok(()))),
            _ => {}
        }
        self.lease.expire()
    }

    /// Whether the session has failed here while the service still keeps it. Its tickets must then stay for a
    /// TTL, so that their holders have time to stop.
    pub(crate) fn must_run_out(&self) -> bool {
        self.fate.read(|fate| matches!(fate, Fate::RunsOut))
    }

    /// Ends the lease, and waits until the service has been told.
    pub(crate) async fn close(&self) -> Result<()> {
        self.lease.expire();
        self.fate.when(|fate| !matches!(fate, Fate::Open)).await;
        self.fate.read(|fate| if let Fate::Over(outcome) = fate { outcome.clone() } else { Ok(()) })
    }
}
