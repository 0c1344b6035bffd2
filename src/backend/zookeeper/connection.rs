//! One session's requests. Each ends with the server's answer or with the session, and each answer counts
//! towards the lease.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use zookeeper_client as zk;

use super::dial::{self, Dialer};
use super::heartbeat::{self, Contacts};
use super::strays::Strays;
use super::{Site, timeout};
use crate::error::{Error, Result};
use crate::host::{Host, Moment};
use crate::queue::lease::Lease;
use crate::signal::lock;

/// Requests wait by themselves while disconnected. This only keeps a server that sheds load from being
/// asked in a tight loop.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The server's own codes for a lost connection and for two kinds of timeout.
const UNKNOWN_OUTCOMES: [i32; 3] = [-4, -7, -122];

/// What the server said. With an error, the request changed nothing.
pub(super) type Answer<T> = Result<T, zk::Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    Write,
}

pub(super) struct Connection {
    pub(super) site: Arc<Site>,
    pub(super) host: Arc<dyn Host>,
    pub(super) lease: Arc<Lease>,
    pub(super) session_id: i64,
    pub(super) contacts: Mutex<Contacts>,
    pub(super) strays: Mutex<Strays>,
    /// Tells the heartbeat that it is due sooner than it had planned.
    pub(super) hurry: Notify,
    /// The library closes the session when the last handle goes, so requests borrow it only while they run.
    client: Mutex<Option<Arc<zk::Client>>>,
    states: zk::StateWatcher,
    tickets: AtomicUsize,
    /// How many tickets of ours may stand that we were not allowed to find or delete.
    pub(super) orphans: AtomicUsize,
    ended_early: AtomicBool,
}

impl Connection {
    pub(super) fn start(
        client: zk::Client,
        since: Moment,
        dialer: Arc<Dialer>,
        site: Arc<Site>,
        host: Arc<dyn Host>,
    ) -> Arc<Self> {
        let ttl = client.session_timeout();
        let connection = Arc::new(Self {
            site,
            lease: Lease::timed(host.clone(), ttl, since),
            host,
            session_id: client.session_id().0,
            contacts: Mutex::new(Contacts::new(ttl, since)),
            strays: Mutex::default(),
            states: client.state_watcher(),
            client: Mutex::new(Some(Arc::new(client))),
            tickets: AtomicUsize::new(0),
            orphans: AtomicUsize::new(0),
            ended_early: AtomicBool::new(false),
            hurry: Notify::new(),
        });
        let kept = connection.clone();
        connection.host.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = heartbeat::keep_alive(&kept) => {}
                () = timeout::guard(&kept, &dialer, ttl) => {}
            }
            lock(&kept.client).take();
        }));
        connection
    }

    /// Sends a request until it is answered. It must do no harm if it is applied twice.
    pub(super) async fn call<T, F>(
        &self,
        kind: Kind,
        request: impl Fn(Arc<zk::Client>) -> F,
    ) -> Result<Answer<T>>
    where
        F: Future<Output = Answer<T>>,
    {
        loop {
            if let Some(answer) = self.attempt(kind, &request).await? {
                return Ok(answer);
            }
        }
    }

    /// Sends a request once, when first polled. `None` means that it may or may not have been applied.
    pub(super) async fn attempt<T, F>(
        &self,
        kind: Kind,
        request: impl FnOnce(Arc<zk::Client>) -> F,
    ) -> Result<Option<Answer<T>>>
    where
        F: Future<Output = Answer<T>>,
    {
        let client = lock(&self.client).clone().filter(|_| self.lease.ending().is_none());
        let client = client.ok_or_else(|| self.lease.expire())?;
        let sent = self.host.now();
        let answer = tokio::select! {
            biased;
            answer = request(client) => answer,
            why = self.lease.ended() => return Err(why),
        };
        match &answer {
            Ok(_) => self.note_answer(kind, sent),
            // A follower may turn a write down without asking the leader.
            Err(zk::Error::NoNode | zk::Error::NoAuth) => self.note_answer(Kind::Read, sent),
            Err(zk::Error::SessionExpired | zk::Error::ClientClosed) => return Err(self.lease.expire()),
            Err(zk::Error::AuthFailed) => return Err(self.end(zk::SessionState::AuthFailed)),
            Err(error) if leaves_outcome_unknown(error) => {
                Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
                return Ok(None);
            }
            // This may be the library's own refusal, with nothing sent.
            Err(_) => {}
        }
        Ok(Some(answer))
    }

    fn note_answer(&self, kind: Kind, sent: Moment) {
        let (mut contacts, now) = (lock(&self.contacts), self.host.now());
        let proven = contacts.note(kind, sent, now);
        if kind == Kind::Write && contacts.is_pressing(now) {
            self.hurry.notify_one();
        }
        drop(contacts);
        if let Some(since) = proven {
            self.lease.renew(since);
        }
    }

    /// Puts a write that changes nothing through the leader's log. Later reads are no older than this call.
    pub(super) async fn confirm(&self) -> Result<()> {
        let check = self.call(Kind::Write, |client| async move {
            let mut multi = client.new_multi_writer();
            multi.add_check_version("/", -1)?;
            match multi.commit().await {
                // The top node always exists. If we may not read it, it is the leader that says so.
                Ok(_) | Err(zk::MultiWriteError::OperationFailed { source: zk::Error::NoAuth, .. }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        });
        check.await?.map_err(|error| self.site.refused("check", "/", &error))
    }

    /// Makes a read that a later write can vouch for.
    pub(super) async fn touch(&self) -> Result<()> {
        match self.call(Kind::Read, |client| async move { client.check_stat("/").await }).await? {
            Ok(_) | Err(zk::Error::NoAuth) => Ok(()),
            Err(error) => Err(self.site.refused("read", "/", &error)),
        }
    }

    /// Reports the changes of the connection's state from now on.
    pub(super) fn states(&self) -> zk::StateWatcher {
        let mut states = self.states.clone();
        states.state();
        states
    }

    /// Ends the lease for a session that has reached the final `state`.
    pub(super) fn end(&self, state: zk::SessionState) -> Error {
        if state == zk::SessionState::AuthFailed {
            self.lease.end(dial::login_refused(&self.site.address));
        }
        self.lease.expire()
    }

    /// Ends the lease of a session that the server still keeps. Its holders had no warning, so their tickets
    /// stay for `grace`.
    pub(super) fn end_early(&self, why: Error, grace: Duration) {
        let client = lock(&self.client).take();
        self.ended_early.store(true, Ordering::Relaxed);
        self.lease.end(why);
        self.host.spawn(Box::pin(async move {
            tokio::time::sleep(grace).await;
            drop(client);
        }));
    }

    pub(super) async fn close(&self) {
        if self.ended_early.load(Ordering::Relaxed) {
            return;
        }
        self.lease.expire();
        lock(&self.client).take();
        let mut states = self.states();
        while !states.state().is_terminated() {
            states.changed().await;
        }
    }

    pub(super) fn has_tickets(&self) -> bool {
        self.tickets.load(Ordering::Relaxed) > 0
    }
}

fn leaves_outcome_unknown(error: &zk::Error) -> bool {
    use zk::Error::{ConnectionLoss, Custom, SessionMoved, Throttled, Timeout, UnexpectedError};
    matches!(error, ConnectionLoss | Custom(_) | SessionMoved | Throttled | Timeout | UnexpectedError(_))
        || matches!(error, zk::Error::UnexpectedErrorCode(code) if UNKNOWN_OUTCOMES.contains(code))
}

/// A ticket's use of its session, from before it is made until it is deleted.
pub(super) struct Tenancy(pub(super) Arc<Connection>);

impl Tenancy {
    pub(super) fn begin(connection: &Arc<Connection>) -> Self {
        connection.tickets.fetch_add(1, Ordering::Relaxed);
        Self(connection.clone())
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.0.tickets.fetch_sub(1, Ordering::Relaxed) == 1 && self.0.orphans.load(Ordering::Relaxed) > 0 {
            self.0.lease.expire();
        }
    }
}
