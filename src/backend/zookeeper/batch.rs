//! Deletes and watches for many tickets of one lock, in one request each.
//!
//! A server takes a connection's requests one at a time, so their number limits a client whose tasks queue for
//! one lock. While a batch is under way the next one fills. A batch that does not plainly succeed decides
//! nothing: each ticket then makes its own request.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::requests::Requests;
use super::wire::{Multi, Step, Watch};
use crate::runtime::watched::lock;

/// A session makes its requests in batches once it has this many tickets.
pub(super) const FEWEST: usize = 4;
/// A batch this large does not wait for the one before it.
const FULL: usize = 16;

pub(super) struct Batches {
    requests: Requests,
    deletes: Pending<Deleted>,
    watches: Pending<Watch>,
}

/// By the path of a lock that has a batch under way: the tickets for the next.
type Pending<R> = Mutex<BTreeMap<String, Vec<Item<R>>>>;

struct Item<R> {
    path: String,
    czxid: i64,
    reply: oneshot::Sender<R>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deleted {
    Yes,
    No,
    Perhaps,
}

impl Batches {
    pub(super) fn new(requests: Requests) -> Arc<Self> {
        Arc::new(Self { requests, deletes: Pending::default(), watches: Pending::default() })
    }

    pub(super) async fn delete(self: &Arc<Self>, path: &str, czxid: i64) -> Deleted {
        add(self, path, czxid).await.unwrap_or(Deleted::Perhaps)
    }

    /// Sends the deletes that are waiting beside the ticket at `path`, when first polled. Its own must not
    /// overtake them, or the next holder would be let in behind tickets that still stand.
    pub(super) async fn flush_deletes(&self, path: &str) {
        let Some((parent, _)) = path.rsplit_once('/') else { return };
        let items = lock(&self.deletes).get_mut(parent).map(std::mem::take);
        if let Some(items) = items.filter(|items| !items.is_empty()) {
            Box::pin(Deleted::send(&self.requests, items)).await;
        }
    }

    /// A watch on a ticket that fires at once if the ticket is not as it was made.
    pub(super) async fn watch(self: &Arc<Self>, path: &str, czxid: i64) -> Option<Watch> {
        add(self, path, czxid).await
    }
}

/// What a kind of batch gives each ticket.
trait Outcome: Sized + Send + 'static {
    fn pending(batches: &Batches) -> &Pending<Self>;

    fn send(requests: &Requests, items: Vec<Item<Self>>) -> impl Future<Output = ()> + Send;
}

async fn add<R: Outcome>(batches: &Arc<Batches>, path: &str, czxid: i64) -> Option<R> {
    let (parent, (reply, outcome)) = (path.rsplit_once('/')?.0, oneshot::channel());
    let item = Item { path: path.into(), czxid, reply };
    match lock(R::pending(batches)).entry(parent.into()) {
        Entry::Occupied(mut next) => {
            next.get_mut().push(item);
            if next.get().len() >= FULL {
                let (kept, items) = (batches.requests.clone(), std::mem::take(next.get_mut()));
                batches.requests.runtime.spawn(Box::pin(async move { R::send(&kept, items).await }));
            }
        }
        Entry::Vacant(next) => {
            next.insert(vec![item]);
            batches.requests.runtime.spawn(Box::pin(drive::<R>(batches.clone(), parent.into())));
        }
    }
    outcome.await.ok()
}

async fn drive<R: Outcome>(batches: Arc<Batches>, parent: String) {
    loop {
        let items = {
            let mut pending = lock(R::pending(&batches));
            match pending.get_mut(&parent).map(std::mem::take).filter(|items| !items.is_empty()) {
                Some(items) => items,
                None => return drop(pending.remove(&parent)),
            }
        };
        R::send(&batches.requests, items).await;
    }
}

impl Outcome for Deleted {
    fn pending(batches: &Batches) -> &Pending<Self> {
        &batches.deletes
    }

    async fn send(requests: &Requests, items: Vec<Item<Self>>) {
        let steps: Vec<_> = items.iter().map(|item| Step::Delete(&item.path)).collect();
        let deleted = match requests.attempt(&Multi(&steps)).await {
            Ok(Some(Ok(()))) => Self::Yes,
            Ok(Some(Err(_))) => Self::No,
            Ok(None) | Err(_) => Self::Perhaps,
        };
        items.into_iter().for_each(|item| _ = item.reply.send(deleted));
    }
}

impl Outcome for Watch {
    fn pending(batches: &Batches) -> &Pending<Self> {
        &batches.watches
    }

    /// One request reports the changes after one zxid. So it takes only tickets with no zxid between them,
    /// which could be a revocation.
    async fn send(requests: &Requests, items: Vec<Item<Self>>) {
        let runs = items.chunk_by(|earlier, later| earlier.czxid + 1 == later.czxid).map(async |run| {
            let paths: Vec<_> = run.iter().map(|item| &*item.path).collect();
            let mut watches =
                requests.watch_since(run[run.len() - 1].czxid, &paths, None).await.map(Vec::into_iter);
            Vec::from_iter(run.iter().map(|_| watches.as_mut()?.next()))
        });
        let watches = join_all(runs).await.into_iter().flatten();
        for (item, watch) in items.into_iter().zip(watches) {
            let _ = watch.map(|watch| item.reply.send(watch));
        }
    }
}
