//! One session's requests. Each ends with the server's answer or with the session, and each answer counts
//! towards the lease.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::Site;
use super::ahead::Regular;
use super::batch::Batches;
use super::dial::{self, Dialled};
use super::heartbeat::{self, Contacts};
use super::strays::Strays;
use super::wire::{Answer, Call, Code, Confirm, Exists, Kind, Read, Watch, Wire};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::lock;
use crate::runtime::{Moment, Runtime};
use crate::store::lease::Lease;

/// Requests wait by themselves while disconnected. This only keeps a server that sheds load from being
/// asked in a tight loop.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Connection {
    pub(super) site: Arc<Site>,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) lease: Arc<Lease>,
    pub(super) session_id: i64,
    pub(super) contacts: Mutex<Contacts>,
    pub(super) strays: Mutex<Strays>,
    pub(super) batches: Batches,
    pub(super) regular: Regular,
    /// Tells the heartbeat that it is due sooner than it had planned.
    pub(super) hurry: Notify,
    pub(super) wire: Arc<Wire>,
    tickets: AtomicUsize,
    /// How many tickets of ours may stand that we were not allowed to find or delete.
    pub(super) orphans: AtomicUsize,
    ended_early: AtomicBool,
}

impl Connection {
    pub(super) fn start(dialled: Dialled, site: Arc<Site>, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        let Dialled { route, greeting, since } = dialled;
        let (ttl, session_id) = (greeting.pass.timeout, greeting.pass.session);
        let connection = Arc::new(Self {
            site,
            lease: Lease::timed(runtime.clone(), ttl, since),
            wire: Wire::start(route, greeting, &*runtime),
            runtime,
            session_id,
            contacts: Mutex::new(Contacts::new(ttl, since)),
            strays: Mutex::default(),
            batches: Batches::default(),
            regular: Regular::default(),
            tickets: AtomicUsize::new(0),
            orphans: AtomicUsize::new(0),
            ended_early: AtomicBool::new(false),
            hurry: Notify::new(),
        });
        let kept = connection.clone();
        connection.runtime.spawn(Box::pin(async move {
            let grace = heartbeat::keep_alive(&kept).await;
            tokio::time::sleep(grace).await;
            kept.wire.close();
        }));
        connection
    }

    /// Sends a request until it is answered. It must do no harm if it is applied twice.
    pub(super) async fn call<C: Call>(&self, call: &C) -> Result<Answer<C::Reply>> {
        loop {
            if let Some(answer) = self.attempt(call).await? {
                return Ok(answer);
            }
        }
    }

    /// Sends a request once, when first polled. `None` means that it may or may not have been applied.
    pub(super) async fn attempt<C: Call>(&self, call: &C) -> Result<Option<Answer<C::Reply>>> {
        let sent = self.begin()?;
        self.finish(C::KIND, sent, self.wire.send(call)).await
    }

    /// `None` means that there is no such node.
    pub(super) async fn read<R: Read>(&self, read: &R) -> Result<Option<R::Reply>> {
        self.found(read.path(), self.call(read).await?)
    }

    /// What a read of `path` found. Any refusal but a missing node is an error.
    pub(super) fn found<T>(&self, path: &str, answer: Answer<T>) -> Result<Option<T>> {
        match answer {
            Ok(found) => Ok(Some(found)),
            Err(Code::NO_NODE) => Ok(None),
            Err(code) => Err(self.site.refused("read", path, code)),
        }
    }

    /// Reads a node and watches it. The watch never fires if the answer did not set it.
    pub(super) async fn watch<R: Read>(&self, read: &R) -> Result<(Answer<R::Reply>, Watch)> {
        loop {
            let sent = self.begin()?;
            let (reply, watch) = self.wire.watch(read);
            if let Some(answer) = self.finish(Kind::Read, sent, reply).await? {
                return Ok((answer, watch));
            }
        }
    }

    /// Tries [`Wire::watch_since`] once.
    pub(super) async fn watch_since(
        &self,
        zxid: i64,
        present: &[&str],
        missing: Option<&str>,
    ) -> Option<Vec<Watch>> {
        let sent = self.begin().ok()?;
        let (reply, watches) = self.wire.watch_since(zxid, present, missing);
        self.finish(Kind::Read, sent, reply).await.ok()??.ok().map(|()| watches)
    }

    fn begin(&self) -> Result<Moment> {
        self.lease.ending().map_or_else(|| Ok(self.runtime.now()), Err)
    }

    async fn finish<T>(
        &self,
        kind: Kind,
        sent: Moment,
        reply: impl Future<Output = Answer<T>>,
    ) -> Result<Option<Answer<T>>> {
        let answer = tokio::select! {
            biased;
            answer = reply => answer,
            why = self.lease.ended() => return Err(why),
        };
        match answer {
            Ok(_) => self.note_answer(kind, sent),
            // A follower may turn a write down without asking the leader.
            Err(Code::NO_NODE | Code::NO_AUTH) => self.note_answer(Kind::Read, sent),
            Err(ending @ (Code::SESSION_EXPIRED | Code::AUTH_FAILED)) => return Err(self.end(ending)),
            Err(code) if code.leaves_outcome_unknown() => {
                Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
                return Ok(None);
            }
            Err(_) => {}
        }
        Ok(Some(answer))
    }

    fn note_answer(&self, kind: Kind, sent: Moment) {
        let (mut contacts, now) = (lock(&self.contacts), self.runtime.now());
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
        self.call(&Confirm).await?.map_err(|code| self.site.refused("check", "/", code))
    }

    /// Makes a read that a later write can vouch for.
    pub(super) async fn touch(&self) -> Result<()> {
        match self.call(&Exists("/")).await? {
            Ok(_) | Err(Code::NO_AUTH) => Ok(()),
            Err(code) => Err(self.site.refused("read", "/", code)),
        }
    }

    /// Ends the lease of a session that is over.
    pub(super) fn end(&self, ending: Code) -> Error {
        if ending == Code::AUTH_FAILED {
            self.lease.end(dial::login_refused(&self.site.address));
        }
        self.lease.expire()
    }

    /// Ends the lease of a session whose timeout `member` has cut to `granted`, since it counts on the first.
    /// Holders had no warning, so this returns how long their tickets must stay.
    pub(super) fn end_early(&self, member: &str, granted: Duration) -> Duration {
        if !self.has_tickets() {
            self.lease.expire();
            return Duration::ZERO;
        }
        let message = format!(
            "the ZooKeeper member {member} now grants a timeout of {granted:?}, not this session's {:?}; give \
             all members the same maxSessionTimeout, and do not lower it while locks are held",
            self.lease.ttl().unwrap_or_default()
        );
        tracing::warn!("ending the session: {message}");
        self.ended_early.store(true, Ordering::Relaxed);
        self.lease.end(Error::new(ErrorKind::Lost, message));
        granted
    }

    pub(super) async fn close(&self) {
        if !self.ended_early.load(Ordering::Relaxed) {
            self.lease.expire();
            self.wire.close();
            let _ = self.wire.status().wait_for(|status| status.ending.is_some()).await;
        }
    }

    pub(super) fn has_tickets(&self) -> bool {
        self.tickets() > 0
    }

    pub(super) fn tickets(&self) -> usize {
        self.tickets.load(Ordering::Relaxed)
    }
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
