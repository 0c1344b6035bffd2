//! Requests on behalf of one lease. They are repeated until they have an answer or the session is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::Settings;
use super::connection::Connection;
use super::fault::{Fault, nonsense};
use super::proto::{Call, Compare, KeyValue, Put, Range, Txn, TxnReply};
use crate::model::error::{Error, ErrorKind, Result};
use crate::store::lease::Lease;

/// Thousands of requests at once would only delay the heartbeat, and cost memory on both sides.
pub(super) const MOST_REQUESTS: usize = 64;
/// Well below the 128 operations that etcd allows in a transaction by default.
pub(super) const BATCH: usize = 32;

pub(super) struct Store {
    pub(super) settings: Arc<Settings>,
    pub(super) connection: Connection,
    pub(super) lease: Arc<Lease>,
    pub(super) lease_id: i64,
    pub(super) barrier: Bytes,
    /// The cluster's revision at the last heartbeat.
    pub(super) revision: AtomicI64,
    turns: Semaphore,
}

impl Store {
    pub(super) fn new(settings: Arc<Settings>, connection: Connection, lease: Arc<Lease>, id: i64) -> Self {
        let (barrier, turns) = (settings.layout.barrier(id), Semaphore::new(MOST_REQUESTS));
        Self { settings, connection, lease, lease_id: id, barrier, revision: 0.into(), turns }
    }

    /// Sends a request once, whatever has become of the session.
    pub(super) async fn send<C: Call>(&self, call: &C) -> Result<C::Reply, Fault> {
        let _turn = self.turns.acquire().await;
        // Boxed, so that a request that waits for its turn is small.
        Box::pin(async { self.connection.send(&*self.connection.wire().await?, call).await }).await
    }

    /// Sends a request once. `None` means that its outcome is unknown.
    pub(super) async fn attempt<C: Call>(&self, call: &C) -> Result<Option<C::Reply>> {
        match self.while_live(self.send(call)).await? {
            Ok(reply) => Ok(Some(reply)),
            Err(Fault::Unsure(_)) => Ok(None),
            Err(Fault::NoLease) => Err(self.lease.expire()),
            Err(fault) => Err(self.connection.explain(fault)),
        }
    }

    /// For requests that do no harm when they are applied twice, or late.
    pub(super) async fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        loop {
            if let Some(reply) = self.attempt(call).await? {
                return Ok(reply);
            }
        }
    }

    pub(super) async fn while_live<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            why = self.lease.ended() => Err(why),
            done = work => Ok(done),
        }
    }

    /// Whether the session has failed here while etcd still keeps it. Its holders had no warning, so their
    /// tickets must stay until the lease runs out.
    pub(super) fn must_run_out(&self) -> bool {
        self.lease.ending().is_some_and(|why| !matches!(why.kind(), ErrorKind::Closed | ErrorKind::Lost))
    }

    /// Reads at most [`BATCH`] ranges at one revision, which a quorum confirms to be no older than the call.
    pub(super) async fn read(&self, ranges: Vec<Range>) -> Result<Vec<Vec<KeyValue>>> {
        Ok(self.snapshot(ranges).await?.1)
    }

    /// Like [`read`](Self::read), but any revision from `oldest` on will do. Asking a quorum would mean
    /// waiting for whatever write the member is flushing.
    pub(super) async fn read_since(&self, oldest: i64, ranges: Vec<Range>) -> Result<Vec<Vec<KeyValue>>> {
        let locally = ranges.iter().map(|range| Range { serializable: true, ..range.clone() });
        match self.snapshot(locally.collect()).await? {
            (revision, found) if revision >= oldest => Ok(found),
            _ => self.read(ranges).await,
        }
    }

    async fn snapshot(&self, ranges: Vec<Range>) -> Result<(i64, Vec<Vec<KeyValue>>)> {
        let count = ranges.len();
        if count == 0 {
            return Ok((i64::MAX, Vec::new()));
        }
        let reply = self.call(&Txn::all(ranges.into_iter().map(Into::into))).await?;
        let (revision, found) = (reply.header.revision, reply.reads());
        if found.len() == count { Ok((revision, found)) } else { Err(self.nonsense()) }
    }

    /// What the reads of a transaction found.
    pub(super) fn reads<const N: usize>(&self, reply: TxnReply) -> Result<[Vec<KeyValue>; N]> {
        reply.reads().try_into().map_err(|_| self.nonsense())
    }

    /// Changes the value of the key made at `created`, keeping its lease, unless `change` gives `None`.
    /// `seen` is the key as last read. Returns whether it stood.
    pub(super) async fn rewrite(
        &self,
        created: i64,
        mut seen: Option<KeyValue>,
        change: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<bool> {
        while let Some(old) = seen.filter(|seen| seen.created == created) {
            let Some(value) = change(&old.value) else { return Ok(true) };
            let put = Put { key: old.key.clone(), value: value.into(), keep_lease: true, ..Put::default() };
            let txn = Txn {
                when: vec![Compare::modified_at(&old.key, old.modified)],
                then: vec![put.into()],
                otherwise: vec![Range::key(&old.key).into()],
            };
            let reply = self.call(&txn).await?;
            if reply.succeeded {
                return Ok(true);
            }
            let [mut found] = self.reads(reply)?;
            seen = found.pop();
        }
        Ok(false)
    }

    /// A put that lasts as long as the session, and fails if that has expired.
    pub(super) fn put(&self, key: &Bytes, value: Bytes) -> Put {
        Put { key: key.clone(), value, lease: self.lease_id, ..Put::default() }
    }

    pub(super) fn last_revision(&self) -> i64 {
        self.revision.load(Ordering::Relaxed)
    }

    pub(super) fn nonsense(&self) -> Error {
        nonsense(&self.settings.cluster)
    }
}
