//! All of a session's watches, on one stream.
//!
//! No change is slept through. A watch starts from the present, and its subject is read once it is in place.
//! So a new stream needs no history, and compaction does no harm. Some versions of etcd lose events, so every
//! subject is also read now and then.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::poll_fn;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;

use super::proto::KeyValue;
use super::store::{BATCH, Store};
use super::watch_table::{Interest, LINGER, WatchTable};
use super::watched_key::WatchedKey;
use super::wire::Wire;
use crate::driver::service::Fault;
use crate::runtime::Runtime;
use crate::runtime::watched::Watched;

const RECHECK_PERIOD: Duration = Duration::from_secs(10);
/// Stretches the period, so that thousands of waiters cost a steady trickle of reads.
const RECHECK_TIME_PER_WATCH: Duration = Duration::from_millis(3);
const UNREADABLE_PAUSE: Duration = Duration::from_millis(500);
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Watches(Watched<WatchTable>);

/// Keeps a subject up to date until it is dropped.
pub(super) struct Watch<'a> {
    watches: &'a Watches,
    runtime: &'a dyn Runtime,
    id: i64,
}

impl Watches {
    pub(super) fn add<'a>(
        &'a self,
        store: &'a Store,
        subject: &Arc<WatchedKey>,
        interest: Interest,
    ) -> Watch<'a> {
        Watch {
            watches: self,
            runtime: &*store.runtime,
            id: self.0.update(|table| table.add(subject, interest)),
        }
    }

    pub(super) async fn serve(&self, store: &Store) -> Infallible {
        tokio::select! {
            never = self.keep_stream(store) => never,
            never = self.read_subjects(store) => never,
            never = self.recheck(store) => never,
            never = self.retry_refused() => never,
            never = self.cancel_spares(store) => never,
        }
    }

    async fn keep_stream(&self, store: &Store) -> Infallible {
        loop {
            self.0.when(|table| table.len() > 0).await;
            let connection = store.connection().await;
            let _ = store.exchange(&connection, || self.follow_stream(&connection.wire)).await;
            self.0.update(WatchTable::end_stream);
            sleep(REOPEN_PAUSE).await;
        }
    }

    async fn follow_stream(&self, wire: &Wire) -> Result<(), Fault> {
        let (sender, mut requests) = unbounded_channel();
        self.0.update(|table| table.begin_stream(sender));
        let requests = poll_fn(move |context| requests.poll_recv(context));
        let mut replies = wire.watch(requests).await?;
        while let Some(reply) = replies.message().await.map_err(|status| wire.fault(&status))? {
            if !self.0.update(|table| table.deliver(reply)) {
                break;
            }
        }
        Ok(())
    }

    async fn read_subjects(&self, store: &Store) -> Infallible {
        loop {
            self.0.when(WatchTable::is_read_due).await;
            // The newest first: a hand-off may hang on it, while the rest is likely a routine check.
            let subjects: Vec<_> = self.0.update(|table| {
                let ids: Vec<_> = std::iter::from_fn(|| table.unread.pop_last()).take(BATCH).collect();
                ids.into_iter().filter_map(|id| Some((id, table.subject(id)?))).collect()
            });
            let known = self.0.read(|table| table.newest_start).max(store.last_revision());
            let oldest = subjects.iter().map(|(_, subject)| subject.created()).fold(known, i64::max);
            let ranges = subjects.iter().map(|(_, subject)| subject.range()).collect();
            match store.read_since(oldest, ranges).await {
                Ok(found) => subjects
                    .iter()
                    .zip(found)
                    .for_each(|((id, subject), found)| self.note_read(*id, subject, &found)),
                // One subject that is refused fails the batch, and must not harm the others.
                Err(_) => {
                    for (id, subject) in &subjects {
                        match store.call(&subject.range()).await {
                            Ok(reply) => self.note_read(*id, subject, &reply.found),
                            Err(_) => {
                                subject.seen.update(|seen| seen.unreadable = true);
                                self.0.update(|table| table.refused.insert(*id));
                            }
                        }
                    }
                }
            }
        }
    }

    fn note_read(&self, id: i64, subject: &WatchedKey, found: &[KeyValue]) {
        subject.note_read(found);
        if subject.seen.update(|seen| std::mem::take(&mut seen.unreadable)) {
            self.0.update(|table| table.create(id));
        }
    }

    /// A refusal may pass, as when a password file is being replaced, and a holder must then hear again.
    async fn retry_refused(&self) -> Infallible {
        loop {
            self.0.when(|table| !table.refused.is_empty()).await;
            sleep(UNREADABLE_PAUSE).await;
            self.0.update(|table| table.unread.append(&mut table.refused));
        }
    }

    async fn cancel_spares(&self, store: &Store) -> Infallible {
        loop {
            self.0.when(WatchTable::has_spares).await;
            sleep(LINGER).await;
            self.0.update(|table| table.cancel_old_spares(store.runtime.now()));
        }
    }

    async fn recheck(&self, store: &Store) -> Infallible {
        let mut checked = 0;
        loop {
            self.0.when(|table| table.len() > 0).await;
            let count = self.0.read(WatchTable::len);
            sleep(RECHECK_PERIOD.max(RECHECK_TIME_PER_WATCH.saturating_mul(count as u32))).await;
            if std::mem::replace(&mut checked, store.last_revision()) != checked {
                self.0.update(WatchTable::read_all);
            }
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.watches.0.update(|table| table.set_aside(self.id, self.runtime.now()));
    }
}
