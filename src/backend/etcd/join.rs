//! Makes exactly one ticket, whatever becomes of requests and replies.
//!
//! etcd may apply a request long after we gave up on it, even after the ticket's release. So every put is
//! conditional on the session's barrier key. After an unknown outcome we write that key, which voids the put
//! if it has not landed, and look in the same transaction whether it has.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::keys::Queue;
use super::proto::{Compare, Operation, Range, Txn};
use super::session::Shared;
use super::store::{MOST_REQUESTS, Store};
use super::{orphan, tail};
use crate::model::error::{ErrorKind, Result};
use crate::model::ticket::Mode;
use crate::runtime::watched::lock;
use crate::store::View;

pub(super) struct Joiner {
    /// A join's transaction takes kilobytes, so it is not built before it can be sent.
    turns: Semaphore,
    numbers: Mutex<Numbers>,
    /// When the barrier key was last written, as far as we know.
    barrier: AtomicI64,
}

/// Tell a session's keys apart. A listing walks every key that was ever used until etcd compacts its
/// history, so the same few are used again.
#[derive(Default)]
struct Numbers {
    free: BTreeSet<u64>,
    issued: u64,
}

pub(super) struct Made {
    pub(super) key: Bytes,
    pub(super) created: i64,
    /// The key's number, unless a put with an unknown outcome has retired it.
    pub(super) number: Option<u64>,
    /// Whether the queue is known to have been empty.
    pub(super) was_first: bool,
    pub(super) view: View,
}

impl Default for Joiner {
    fn default() -> Self {
        Self { turns: Semaphore::new(MOST_REQUESTS), numbers: Mutex::default(), barrier: 0.into() }
    }
}

impl Joiner {
    pub(super) async fn join(
        &self,
        shared: &Arc<Shared>,
        queue: &Queue,
        mode: Mode,
        data: &Bytes,
        list: bool,
    ) -> Result<Made> {
        let (store, _turn) = (&shared.store, self.turns.acquire().await);
        loop {
            let number = self.take_number();
            let key = queue.new_key(store.lease_id, number, mode);
            let barrier = self.barrier.load(Ordering::Relaxed);
            let mut txn = Txn::all([store.put(&key, data.clone()).into()])
                .when(Compare::created_at(&key, 0))
                .when(Compare::modified_at(&store.barrier, barrier));
            txn.then.extend(tail::extend(store, queue, &key, mode, list));
            txn.otherwise.push(Range::key(&store.barrier).into());
            match store.attempt(&txn).await {
                Ok(Some(reply)) if reply.succeeded => {
                    let (created, was_first) = (reply.header.revision, tail::was_empty(&reply));
                    let view = tail::view(queue, &key, reply);
                    return Ok(Made { key, created, number: Some(number), was_first, view });
                }
                // The barrier has moved, or someone else has written our key. Either way nothing was made.
                Ok(Some(reply)) => {
                    let [found] = store.reads(reply)?;
                    let moved_to = found.first().map_or(0, |key| key.modified);
                    self.barrier.store(moved_to, Ordering::Relaxed);
                    if moved_to != barrier {
                        self.reuse(number);
                    }
                }
                Ok(None) => {
                    let settled = Box::pin(self.settle(store, &key)).await;
                    let leave = |_: &_| orphan::leave(shared, undo(store, queue, &key), Some(key.clone()));
                    if let Some(created) = settled.inspect_err(leave)? {
                        return Ok(Made { key, created, number: None, was_first: false, view: View::Unread });
                    }
                }
                Err(error) if error.kind() != ErrorKind::Io => return Err(error),
                Err(error) => {
                    // The put that fills etcd's quota is applied, and reported as failed.
                    if Box::pin(store.call(&undo(store, queue, &key))).await.is_err() {
                        orphan::leave(shared, undo(store, queue, &key), None);
                    }
                    return Err(error);
                }
            }
        }
    }

    /// The create revision of `key`, if a put has made it. If not, none ever will.
    pub(super) async fn settle(&self, store: &Store, key: &Bytes) -> Result<Option<i64>> {
        let txn = Txn::all([store.put(&store.barrier, Bytes::new()).into(), Range::key(key).into()]);
        let reply = store.call(&txn).await?;
        self.barrier.store(reply.header.revision, Ordering::Relaxed);
        let [found] = store.reads(reply)?;
        Ok(found.first().map(|found| found.created))
    }

    fn take_number(&self) -> u64 {
        let mut numbers = lock(&self.numbers);
        numbers.free.pop_first().unwrap_or_else(|| {
            numbers.issued += 1;
            numbers.issued
        })
    }

    /// Only once the ticket that had the number is known to be gone.
    pub(super) fn reuse(&self, number: u64) {
        lock(&self.numbers).free.insert(number);
    }
}

/// Deletes `key`, if it is this session that made it.
pub(super) fn undo(store: &Store, queue: &Queue, key: &Bytes) -> Txn {
    Txn::all([Operation::delete(key), tail::retract_key(queue, key)])
        .when(Compare::leased_to(key, store.lease_id))
}
