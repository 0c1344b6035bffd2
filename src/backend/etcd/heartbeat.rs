//! Keeps the lease alive, and finds out when a member has stopped working.
//!
//! A keep-alive bypasses Raft, so a leader that has been deposed without knowing it still answers. It counts
//! only when a linearizable read then shows that its term has not ended. Any later leader starts the lease's
//! time afresh.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::fault::Fault;
use super::proto::{KeepAlive, Range};
use super::store::Store;
use crate::model::error::{Error, ErrorKind};

const BEATS_PER_TTL: u32 = 5;
/// However long the TTL, a waiter must not stay with a silent member for longer than this.
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Runs until the session cannot go on, and says why.
pub(super) async fn keep_alive(store: &Store, ttl: Duration, mut term: u64) -> Error {
    let period = (ttl / BEATS_PER_TTL).min(LONGEST_PERIOD);
    let mut due = store.settings.runtime.now() + period;
    loop {
        sleep(SHORTEST_PERIOD).await;
        let _ = timeout(due - store.settings.runtime.now(), store.connection.doubted()).await;
        let now = store.settings.runtime.now();
        due = match beat(store, &mut term).await {
            Ok(true) => now + period,
            Ok(false) | Err(Fault::Unsure(_)) => now,
            Err(Fault::NoLease) => return store.lease.expire(),
            Err(fault) => match store.connection.explain(fault) {
                error if error.kind() == ErrorKind::Denied => return error,
                // A password file that is being replaced, say, should not cost a holder its lock.
                error => {
                    tracing::warn!("could not renew the lease: {error}");
                    now + period / 2
                }
            },
        };
    }
}

/// Returns whether the lease was renewed.
async fn beat(store: &Store, term: &mut u64) -> Result<bool, Fault> {
    let connection = &store.connection;
    let wire = connection.wire().await?;
    let since = store.settings.runtime.now();
    let kept = connection.probe(&wire, &KeepAlive { id: store.lease_id }).await?;
    if kept.seconds <= 0 {
        return Err(Fault::NoLease);
    }
    let read = connection.probe(&wire, &Range::key(&store.barrier)).await?.header;
    connection.note_health();
    store.revision.store(read.revision, Ordering::Relaxed);
    if read.term != kept.header.term {
        return Ok(false);
    }
    store.lease.renew(since);
    if std::mem::replace(term, read.term) != read.term {
        // A write that went to the old leader is lost, and etcd takes seconds to say so.
        connection.hang_up(&wire);
    }
    Ok(true)
}
