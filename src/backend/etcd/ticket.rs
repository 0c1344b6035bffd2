//! One of our tickets. Every write to it is conditional on its create revision.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::join::Made;
use super::proto::{Compare, KeyValue, Operation, Put, Txn};
use super::service::Etcd;
use super::shared::Shared;
use super::watch_table::Interest;
use super::watched_key::WatchedKey;
use super::{keys, tail};
use crate::driver::tickets::Tenancy;
use crate::model::data::{self, Note};
use crate::model::error::{ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::{Entry, Mode, Plea};
use crate::runtime::watched::lock;
use crate::store::{Join, Notice, OwnTicket, View, Wake};

/// Unless it has to wait, a ticket that is gone sooner than this is never watched. That halves the requests
/// of a short hold.
const WATCH_AFTER: Duration = Duration::from_millis(25);
/// For how long the read that woke a ticket also serves as its check.
const CONFIRMATION_LIFE: Duration = Duration::from_millis(10);
/// How long the ticket of a session that is over is worth deleting.
const LAST_TRY: Duration = Duration::from_secs(2);

pub(super) struct Ticket {
    shared: Arc<Shared>,
    _tenancy: Tenancy<Etcd>,
    name: Name,
    entry: Entry,
    key: Bytes,
    number: Option<u64>,
    /// The value as it was put, kept only for a claim.
    data: Bytes,
    subject: Arc<WatchedKey>,
    /// Whether it was seen to join behind a ticket that it may have to wait for, or behind none.
    is_behind: Option<bool>,
    /// Whether the tail key may name it.
    was_tail: bool,
    watched: AtomicBool,
    was_stripped: AtomicBool,
}

impl Ticket {
    pub(super) fn new(
        shared: Arc<Shared>,
        tenancy: Tenancy<Etcd>,
        join: &Join<'_>,
        entry: Entry,
        made: Made,
        view: &View,
    ) -> Self {
        let name = join.name.clone();
        let subject = WatchedKey::ticket(made.key.clone(), &entry);
        lock(&shared.own).insert((name.clone(), entry.sequence), subject.clone());
        let data = if entry.mode.claims() { join.data.clone().into() } else { Bytes::new() };
        let all_read = |queue: &[Entry]| queue.iter().all(|entry| entry.mode == Mode::Shared);
        let is_behind = match view {
            View::Whole(queue) => Some(queue.len() > 1 && !all_read(queue)),
            View::Tail(tail) => (tail.len() > 1 && !all_read(tail)).then_some(true),
            View::Unread => None,
        };
        let Made { key, number, was_first, .. } = made;
        let (watched, was_stripped) = Default::default();
        Self {
            shared,
            _tenancy: tenancy,
            name,
            entry,
            key,
            number,
            data,
            subject,
            is_behind,
            was_tail: !was_first,
            watched,
            was_stripped,
        }
    }

    fn if_standing(&self, then: impl IntoIterator<Item = Operation>) -> Txn {
        Txn::all(then).when(Compare::created_at(&self.key, keys::created(&self.entry)))
    }

    fn deletion(&self) -> Txn {
        let mut txn = self.if_standing([Operation::delete(&self.key)]);
        if self.was_tail {
            let queue = self.shared.store.layout().queue(&self.name);
            let retract = tail::retract(&queue, keys::created(&self.entry));
            txn.then.extend(retract.clone());
            txn.otherwise.extend(retract);
        }
        txn
    }

    /// A plain put from outside takes a key off its lease, and it would then outlive a crash for ever.
    async fn restore_lease(&self) {
        self.was_stripped.store(true, Relaxed);
        self.subject.seen.update(|seen| seen.stripped = false);
        let store = &self.shared.store;
        let put = Put { keep_value: true, ..store.put(&self.key, Bytes::new()) };
        if let Err(error) = store.call(&self.if_standing([put.into()])).await {
            tracing::debug!("could not put our ticket for {:?} back on its lease: {error}", self.name);
        }
    }

    async fn delete(&self, mut with_receipt: bool) -> Result<bool> {
        let store = &self.shared.store;
        let mut may_have_landed = false;
        loop {
            let mut txn = self.deletion();
            if with_receipt {
                let receipt = store.layout().receipt(store.state.lease_id);
                txn.then.push(store.put(&receipt, self.entry.sequence.to_string().into()).into());
            }
            match store.attempt(&txn).await {
                Ok(Some(reply)) if reply.succeeded => return Ok(true),
                Ok(Some(_)) => break,
                Ok(None) => {}
                // An etcd that is out of space still takes a bare delete.
                Err(_) if with_receipt => with_receipt = false,
                Err(error) => return Err(error),
            }
            may_have_landed = true;
        }
        // Did it go with the lease? A put on the lease is ordered after the delete, and fails if so.
        let _ = store.call(&Txn::all([store.put(&store.state.barrier, Bytes::new()).into()])).await;
        store.lease.ending().map_or(Ok(may_have_landed), Err)
    }

    /// The end of the lease takes the ticket with it, unless a write that we did not see took it off.
    async fn delete_after_session(&self, ending: ErrorKind) {
        let is_leased = self.watched.load(Relaxed)
            && !self.was_stripped.load(Relaxed)
            && !self.subject.seen.read(|seen| seen.stripped);
        if (ending == ErrorKind::Closed && is_leased) || self.subject.seen.read(|seen| seen.over) {
            return;
        }
        let txn = self.deletion();
        let (kept, store) = (self.shared.store.clone(), &self.shared.store);
        let deleting = async move { kept.call_afterwards(&txn).await };
        if store.must_run_out() {
            let ttl = store.ttl;
            return store.runtime.spawn(Box::pin(async move {
                sleep(ttl).await;
                let _ = timeout(LAST_TRY, deleting).await;
            }));
        }
        let _ = timeout(LAST_TRY, deleting).await;
    }
}

#[async_trait]
impl OwnTicket for Ticket {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn fence(&self) -> u64 {
        self.entry.sequence
    }

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        let seen = &self.subject.seen;
        if !self.watched.load(Relaxed) && self.is_behind != Some(true) {
            tokio::select! {
                biased;
                () = seen.when(|seen| seen.over || seen.plea.is_some()) => {}
                () = sleep(WATCH_AFTER) => {}
            }
        }
        self.watched.store(true, Relaxed);
        let _watch = self.shared.watches.add(&self.shared.store, &self.subject, Interest::Any);
        loop {
            tokio::select! {
                biased;
                notice = Notice::next(seen, heard) => return notice,
                () = seen.when(|seen| seen.stripped) => {}
            }
            tokio::select! {
                () = seen.when(|seen| seen.over) => {}
                () = Box::pin(self.restore_lease()) => {}
            }
        }
    }

    async fn stands(&self, after: Wake) -> Result<bool> {
        let (store, seen) = (&self.shared.store, &self.subject.seen);
        let confirmed = seen.update(|seen| seen.confirmed.take()).filter(|_| after == Wake::Cleared);
        if confirmed.is_none_or(|at| store.runtime.now() - at > CONFIRMATION_LIFE) {
            self.subject.note_read(&store.call(&self.subject.range()).await?.found);
        }
        if seen.read(|seen| seen.plea.is_some()) {
            // Lets the notice go first, so that a revoked waiter is not granted the lock.
            crate::runtime::yield_now().await;
        }
        Ok(!seen.read(|seen| seen.over))
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        let (store, created) = (&self.shared.store, keys::created(&self.entry));
        let (key, value) = (self.key.clone(), self.data.clone());
        let seen = match note {
            Note::Held { .. } => store.call(&self.subject.range()).await?.found.pop(),
            _ => Some(KeyValue { key, created, modified: created, value, ..KeyValue::default() }),
        };
        store.rewrite(created, seen, |old| Some(data::noted(old, note))).await
    }

    /// The key's number is not used again, since the key stays.
    async fn reserve(&self) -> Result<bool> {
        let (store, created) = (&self.shared.store, keys::created(&self.entry));
        loop {
            let found = store.call(&self.subject.range()).await?.found.pop();
            let Some(old) = found.filter(|found| found.created == created) else { return Ok(false) };
            if data::is_reserved(&old.value) {
                return Ok(true);
            }
            let Some(value) = data::reserved(&old.value) else { return Ok(false) };
            let without_lease = Put { key: self.key.clone(), value: value.into(), ..Put::default() };
            let mut txn =
                Txn::all([without_lease.into()]).when(Compare::modified_at(&self.key, old.modified));
            txn.then.extend(tail::retract(&store.layout().queue(&self.name), created));
            if store.call(&txn).await?.succeeded {
                return Ok(true);
            }
        }
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        // Few can have queued behind a brief hold of a free lock, and a listing of few is cheap.
        let is_brief = self.is_behind == Some(false) && !self.watched.load(Relaxed);
        let deleted = self.delete(clears && !is_brief).await;
        match &deleted {
            Ok(_) => self.number.into_iter().for_each(|number| self.shared.joiner.reuse(number)),
            Err(_) => match self.shared.store.lease.ending() {
                Some(why) => Box::pin(self.delete_after_session(why.kind())).await,
                None => self.shared.store.leave_orphan(self.deletion()),
            },
        }
        deleted
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.shared.own).remove(&(self.name.clone(), self.entry.sequence));
    }
}
