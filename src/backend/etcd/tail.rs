//! Finding the end of a queue without reading all of it, which etcd would do while every write waits.
//!
//! While a queue has more than one ticket, its tail key names the latest that fairlock made. Every
//! transaction that makes one rewrites that key if it exists, so its modify revision is that ticket's create
//! revision. Other clients' keys lie apart from ours, and are read whole. Without the tail key, all are.

use bytes::Bytes;

use super::keys::Queue;
use super::proto::{Compare, KeyValue, Operation, Range, Txn, TxnReply};
use super::store::Store;
use crate::model::ticket::Mode;
use crate::store::View;

/// What must follow the put of the ticket `key` in its transaction. With `list`, it also reads the queue.
pub(super) fn extend(store: &Store, queue: &Queue, key: &Bytes, mode: Mode, list: bool) -> Vec<Operation> {
    let (tail, whole) = (queue.tail(), queue.range().keys_only());
    let put = || Operation::from(store.put(&tail, key.clone()));
    // Only an exclusive ticket is sure to wait for the one just ahead.
    let is_end_enough = list && mode == Mode::Exclusive;
    let (mut with_tail, mut with_others) = (Vec::new(), Vec::new());
    if is_end_enough {
        with_tail.push(Range::key(&tail).into());
        with_tail.extend(queue.foreign().map(|range| range.keys_only().into()));
        with_others.push(whole.clone().into());
    }
    with_tail.push(put());
    with_others.push(put());
    let without = Txn { when: vec![Compare::is_empty(&whole)], then: Vec::new(), otherwise: with_others };
    let choice =
        Txn { when: vec![Compare::created_at(&tail, 0)], then: vec![without.into()], otherwise: with_tail };
    [choice.into()].into_iter().chain((list && !is_end_enough).then(|| whole.into())).collect()
}

/// Whether that transaction found the queue empty, and so left the tail key alone.
pub(super) fn was_empty(reply: &TxnReply) -> bool {
    let choice = reply.nested().filter(|choice| choice.succeeded);
    choice.and_then(TxnReply::nested).is_some_and(|without| without.succeeded)
}

/// What the transaction that made `key` has shown of its queue.
pub(super) fn view(queue: &Queue, key: &Bytes, reply: TxnReply) -> View {
    let own = KeyValue { key: key.clone(), created: reply.header.revision, ..KeyValue::default() };
    if was_empty(&reply) {
        return View::Whole(queue.entries(vec![own]));
    }
    match <[_; 3]>::try_from(reply.reads()) {
        Ok([tail, before, after]) => {
            let Some(KeyValue { value, modified, .. }) = tail.into_iter().next() else { return View::Unread };
            let ahead = KeyValue { key: value, created: modified, ..KeyValue::default() };
            let between = before.into_iter().chain(after).filter(|foreign| foreign.created >= modified);
            View::Tail(queue.entries([ahead].into_iter().chain(between).chain([own]).collect()))
        }
        Err(reads) => <[_; 1]>::try_from(reads).map_or(View::Unread, |[all]| View::Whole(queue.entries(all))),
    }
}

/// Deletes the tail key if it names the ticket made at `created`, or is no newer. Kept any longer, it would be
/// older than every ticket, and `etcdctl lock` on the name above would wait until this queue is empty.
pub(super) fn retract(queue: &Queue, created: i64) -> [Operation; 2] {
    let tail = queue.tail();
    [Compare::modified_at, Compare::created_by].map(|test| delete_if(&tail, test(&tail, created)))
}

/// Deletes the tail key if it names `key`, which may or may not have been made.
pub(super) fn retract_key(queue: &Queue, key: &Bytes) -> Operation {
    let tail = queue.tail();
    delete_if(&tail, Compare::holds(&tail, key))
}

/// Deleting the tail key is always safe.
fn delete_if(tail: &Bytes, test: Compare) -> Operation {
    Txn::all([Operation::delete(tail)]).when(test).into()
}
