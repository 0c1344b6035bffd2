//! Makes exactly one ticket, whatever becomes of requests and replies.
//!
//! etcd may apply a request long after we gave up on it, even after the ticket's release. So every put is
//! conditional on the session's barrier key. After an unknown outcome we write that key, which voids the put
//! if it has not landed, and look in the same transaction whether it has.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::keys::Queue;
use super::proto::{Compare, Grant, Operation, Range, Txn, TxnReply};
use super::service::NO_LEASE;
use super::store::Store;
use super::tail;
use crate::model::error::{ErrorKind, Result};
use crate::runtime::watched::lock;
use crate::store::{Join, View};

pub(super) struct Joiner {
    store: Arc<Store>,
    numbers: Mutex<Numbers>,
    /// When the barrier key was last written, as far as we know.
    barrier: AtomicI64,
}

enum Outcome {
    /// With the barrier that the put was conditional on.
    Answered(TxnReply, i64),
    Found(i64),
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

impl Joiner {
    pub(super) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, numbers: Mutex::default(), barrier: 0.into() })
    }

    /// Call it under a tenancy.
    pub(super) async fn join(self: &Arc<Self>, queue: &Queue, join: &Join<'_>) -> Result<Made> {
        let store = &self.store;
        if store.state.lease_id == NO_LEASE {
            // If there is space again, the next session will have a lease.
            return Err(store
                .call(&Grant { seconds: 1 })
                .await
                .err()
                .unwrap_or_else(|| store.lease.expire()));
        }
        loop {
            let number = self.take_number();
            let key = queue.new_key(store.state.lease_id, number, join.mode);
            let (kept, key_ref) = ((self.clone(), join.name.clone(), key.clone()), &key);
            let made = store.create(
                join,
                |connection| async move {
                    let barrier = self.barrier.load(Ordering::Relaxed);
                    let reply = connection.wire.send(&self.creation(queue, key_ref, join, barrier)).await?;
                    Ok(Outcome::Answered(reply, barrier))
                },
                || async { Ok(self.settle(key_ref).await?.map(Outcome::Found)) },
                move || {
                    let (this, name, key) = kept.clone();
                    async move {
                        let settled = this.settle(&key).await;
                        this.store
                            .call(&this.undo(&this.store.layout().queue(&name), &key))
                            .await
                            .and(settled)
                            .map(drop)
                    }
                },
            );
            match made.await {
                Ok(Some(Outcome::Answered(reply, _))) if reply.succeeded => {
                    let (created, was_first) = (reply.header.revision, tail::was_empty(&reply));
                    let view = tail::view(queue, &key, reply);
                    return Ok(Made { key, created, number: Some(number), was_first, view });
                }
                // The barrier has moved, or someone else has written our key. Either way nothing was made.
                Ok(Some(Outcome::Answered(reply, barrier))) => {
                    let [found] = store.reads(reply)?;
                    let moved_to = found.first().map_or(0, |key| key.modified);
                    self.barrier.store(moved_to, Ordering::Relaxed);
                    if moved_to != barrier {
                        self.reuse(number);
                    }
                }
                Ok(Some(Outcome::Found(created))) => {
                    return Ok(Made { key, created, number: None, was_first: false, view: View::Unread });
                }
                Ok(None) => {}
                Err(error) => {
                    // The put that fills etcd's quota is applied, and reported as failed.
                    if error.kind() == ErrorKind::Io
                        && Box::pin(store.call(&self.undo(queue, &key))).await.is_err()
                    {
                        store.leave_orphan(self.undo(queue, &key));
                    }
                    return Err(error);
                }
            }
        }
    }

    /// It takes kilobytes, so it is not built before it can be sent.
    fn creation(&self, queue: &Queue, key: &Bytes, join: &Join<'_>, barrier: i64) -> Txn {
        let store = &self.store;
        let mut txn = Txn::all([store.put(key, join.data.clone().into()).into()])
            .when(Compare::created_at(key, 0))
            .when(Compare::modified_at(&store.state.barrier, barrier));
        txn.then.extend(tail::extend(store, queue, key, join.mode, join.list));
        txn.otherwise.push(Range::key(&store.state.barrier).into());
        txn
    }

    /// Deletes `key`, if it is this session that made it.
    pub(super) fn undo(&self, queue: &Queue, key: &Bytes) -> Txn {
        Txn::all([Operation::delete(key), tail::retract_key(queue, key)])
            .when(Compare::leased_to(key, self.store.state.lease_id))
    }

    /// The create revision of `key`, if a put has made it. If not, none ever will.
    async fn settle(&self, key: &Bytes) -> Result<Option<i64>> {
        let store = &self.store;
        let txn = Txn::all([store.put(&store.state.barrier, Bytes::new()).into(), Range::key(key).into()]);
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
