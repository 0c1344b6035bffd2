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

use super::connection::Connection;
use super::wire::{Multi, Step, Watch};
use crate::runtime::watched::lock;

/// A session makes its requests in batches once it has this many tickets.
pub(super) const FEWEST: usize = 4;
/// A batch this large does not wait for the one before it.
const FULL: usize = 16;

#[derive(Default)]
pub(super) struct Batches {
    deletes: Lanes<Deleted>,
    watches: Lanes<Watch>,
}

/// By the path of a lock that has a batch under way: the tickets for the next.
type Lanes<R> = Mutex<BTreeMap<String, Vec<Rider<R>>>>;

struct Rider<R> {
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

pub(super) async fn delete(connection: &Arc<Connection>, path: &str, czxid: i64) -> Deleted {
    ride(connection, path, czxid).await.unwrap_or(Deleted::Perhaps)
}

/// Sends the deletes that are waiting beside the ticket at `path`, when first polled. Its own must not overtake
/// them, or the next holder would be let in behind tickets that still stand.
pub(super) async fn flush_deletes(connection: &Connection, path: &str) {
    let Some((parent, _)) = path.rsplit_once('/') else { return };
    let riders = lock(&connection.batches.deletes).get_mut(parent).map(std::mem::take);
    if let Some(riders) = riders.filter(|riders| !riders.is_empty()) {
        Box::pin(Deleted::send(connection, riders)).await;
    }
}

/// A watch on a ticket that fires at once if the ticket is not as it was made.
pub(super) async fn watch(connection: &Arc<Connection>, path: &str, czxid: i64) -> Option<Watch> {
    ride(connection, path, czxid).await
}

/// What a kind of batch gives each ticket.
trait Outcome: Sized + Send + 'static {
    fn lanes(batches: &Batches) -> &Lanes<Self>;

    fn send(connection: &Connection, riders: Vec<Rider<Self>>) -> impl Future<Output = ()> + Send;
}

async fn ride<R: Outcome>(connection: &Arc<Connection>, path: &str, czxid: i64) -> Option<R> {
    let (parent, (reply, outcome)) = (path.rsplit_once('/')?.0, oneshot::channel());
    let rider = Rider { path: path.into(), czxid, reply };
    match lock(R::lanes(&connection.batches)).entry(parent.into()) {
        Entry::Occupied(mut lane) => {
            lane.get_mut().push(rider);
            if lane.get().len() >= FULL {
                let (kept, riders) = (connection.clone(), std::mem::take(lane.get_mut()));
                connection.runtime.spawn(Box::pin(async move { R::send(&kept, riders).await }));
            }
        }
        Entry::Vacant(lane) => {
            lane.insert(vec![rider]);
            connection.runtime.spawn(Box::pin(drive::<R>(connection.clone(), parent.into())));
        }
    }
    outcome.await.ok()
}

async fn drive<R: Outcome>(connection: Arc<Connection>, parent: String) {
    loop {
        let riders = {
            let mut lanes = lock(R::lanes(&connection.batches));
            match lanes.get_mut(&parent).map(std::mem::take).filter(|riders| !riders.is_empty()) {
                Some(riders) => riders,
                None => return drop(lanes.remove(&parent)),
            }
        };
        R::send(&connection, riders).await;
    }
}

impl Outcome for Deleted {
    fn lanes(batches: &Batches) -> &Lanes<Self> {
        &batches.deletes
    }

    async fn send(connection: &Connection, riders: Vec<Rider<Self>>) {
        let steps: Vec<_> = riders.iter().map(|rider| Step::Delete(&rider.path)).collect();
        let deleted = match connection.attempt(&Multi(&steps)).await {
            Ok(Some(Ok(()))) => Self::Yes,
            Ok(Some(Err(_))) => Self::No,
            Ok(None) | Err(_) => Self::Perhaps,
        };
        riders.into_iter().for_each(|rider| _ = rider.reply.send(deleted));
    }
}

impl Outcome for Watch {
    fn lanes(batches: &Batches) -> &Lanes<Self> {
        &batches.watches
    }

    /// One request reports the changes after one zxid. So it takes only tickets with no zxid between them,
    /// which could be a revocation.
    async fn send(connection: &Connection, riders: Vec<Rider<Self>>) {
        let runs = riders.chunk_by(|earlier, later| earlier.czxid + 1 == later.czxid).map(async |run| {
            let paths: Vec<_> = run.iter().map(|rider| &*rider.path).collect();
            let mut watches =
                connection.watch_since(run[run.len() - 1].czxid, &paths, None).await.map(Vec::into_iter);
            Vec::from_iter(run.iter().map(|_| watches.as_mut()?.next()))
        });
        let watches = join_all(runs).await.into_iter().flatten();
        for (rider, watch) in riders.into_iter().zip(watches) {
            let _ = watch.map(|watch| rider.reply.send(watch));
        }
    }
}
