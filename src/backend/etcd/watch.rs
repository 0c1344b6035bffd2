//! All of a session's watches, on one stream.
//!
//! No change is slept through. A watch starts from the present, and its subject is read once it is in place.
//! So a new stream needs no history, and compaction does no harm. Some versions of etcd lose events, so every
//! subject is also read now and then.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::poll_fn;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::connection::Wire;
use super::fault::Fault;
use super::proto::{CancelWatch, CreateWatch, KeyValue, WatchReply, WatchRequest};
use super::store::{BATCH, Store};
use super::subject::Subject;
use crate::error::{Error, Result};
use crate::signal::Signal;

const RECHECK_PERIOD: Duration = Duration::from_secs(10);
/// Stretches the period, so that thousands of waiters cost a steady trickle of reads.
const RECHECK_TIME_PER_WATCH: Duration = Duration::from_millis(3);
const UNREADABLE_PAUSE: Duration = Duration::from_millis(500);
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Watches(Signal<Table>);

#[derive(Default)]
struct Table {
    subjects: BTreeMap<i64, Arc<Subject>>,
    last_id: i64,
    /// The latest watch that etcd has answered for.
    last_answered: i64,
    /// The watches whose subjects must be read.
    unread: BTreeSet<i64>,
    /// The watches whose subjects etcd has refused to read, until they are tried again.
    refused: BTreeSet<i64>,
    stream: Option<UnboundedSender<WatchRequest>>,
}

/// Keeps a subject up to date until it is dropped.
pub(super) struct Watch<'a> {
    watches: &'a Watches,
    id: i64,
}

impl Table {
    /// A stream that has broken is replaced by one with every watch, so a failure here loses nothing.
    fn send(&self, request: WatchRequest) {
        if let Some(stream) = &self.stream {
            let _ = stream.send(request);
        }
    }

    fn create(&self, id: i64, subject: &Subject) {
        let range = subject.range();
        self.send(WatchRequest {
            create: Some(CreateWatch { key: range.key, end: range.end, id }),
            cancel: None,
        });
    }

    fn is_answered(&self) -> bool {
        // A stream is opened without the watches of unreadable subjects.
        let newest = self.subjects.iter().rfind(|(_, subject)| !subject.is_unreadable());
        newest.is_none_or(|(&newest, _)| newest <= self.last_answered)
    }

    /// Watches that were asked for together, such as a waiter's two, share one read.
    fn is_read_due(&self) -> bool {
        self.unread.len() >= BATCH || (!self.unread.is_empty() && self.is_answered())
    }

    fn read_all(&mut self) {
        self.unread.extend(self.subjects.keys());
    }
}

impl Watches {
    pub(super) fn add(&self, subject: &Arc<Subject>) -> Watch<'_> {
        self.0.update(|table| {
            table.last_id += 1;
            table.subjects.insert(table.last_id, subject.clone());
            table.create(table.last_id, subject);
            Watch { watches: self, id: table.last_id }
        })
    }

    /// Runs until the watches cannot be kept up, and says why.
    pub(super) async fn serve(&self, store: &Store) -> Error {
        let Err(why) = tokio::select! {
            failed = self.keep_stream(store) => failed,
            failed = self.read_subjects(store) => failed,
            never = self.recheck(store) => Ok(never),
            never = self.retry_refused() => Ok(never),
        };
        why
    }

    async fn keep_stream(&self, store: &Store) -> Result<Infallible> {
        loop {
            self.0.when(|table| !table.subjects.is_empty()).await;
            let wire = store.connection.wire().await?;
            tokio::select! {
                () = wire.dropped() => {}
                ended = self.follow_stream(store, &wire) => drop(store.connection.heed(&wire, ended)),
            }
            // If the stream was refused, these reads renew the token or find that we are denied.
            self.0.update(|table| {
                (table.stream, table.last_answered) = (None, table.last_id);
                table.read_all();
            });
            sleep(REOPEN_PAUSE).await;
        }
    }

    async fn follow_stream(&self, store: &Store, wire: &Wire) -> Result<(), Fault> {
        let (sender, mut requests) = unbounded_channel();
        self.0.update(|table| {
            table.stream = Some(sender);
            let readable = table.subjects.iter().filter(|(_, subject)| !subject.is_unreadable());
            readable.for_each(|(&id, subject)| table.create(id, subject));
        });
        let requests = poll_fn(move |context| requests.poll_recv(context));
        let mut replies = store.connection.watch(wire, requests).await?;
        while let Some(reply) = replies.message().await.map_err(|status| store.connection.fault(&status))? {
            if !self.deliver(&reply) {
                break;
            }
        }
        Ok(())
    }

    /// Returns false if etcd has refused or ended a watch. A stream keeps the token that it was opened with,
    /// so the cure is a new stream.
    fn deliver(&self, reply: &WatchReply) -> bool {
        let subject = self.0.update(|table| {
            let subject = table.subjects.get(&reply.id).cloned();
            if reply.created {
                table.last_answered = table.last_answered.max(reply.id);
                if subject.as_ref().is_some_and(|subject| subject.predates(reply.header.revision)) {
                    table.unread.insert(reply.id);
                }
            }
            subject
        });
        let Some(subject) = subject else { return !(reply.created && reply.cancelled) };
        reply.events.iter().for_each(|event| subject.note_event(event));
        !reply.cancelled
    }

    async fn read_subjects(&self, store: &Store) -> Result<Infallible> {
        loop {
            self.0.when(Table::is_read_due).await;
            // The newest first: a hand-off may hang on it, while the rest is likely a routine check.
            let subjects: Vec<_> = self.0.update(|table| {
                let ids = std::iter::from_fn(|| table.unread.pop_last());
                ids.filter_map(|id| Some((id, table.subjects.get(&id)?.clone()))).take(BATCH).collect()
            });
            match store.read(subjects.iter().map(|(_, subject)| subject.range()).collect()).await {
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

    fn note_read(&self, id: i64, subject: &Subject, found: &[KeyValue]) {
        subject.note_read(found);
        if subject.seen.update(|seen| std::mem::take(&mut seen.unreadable)) {
            // If the stream still has this watch, etcd refuses the second, and the stream is opened again.
            self.0.read(|table| {
                table.subjects.get(&id).into_iter().for_each(|subject| table.create(id, subject))
            });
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

    async fn recheck(&self, store: &Store) -> Infallible {
        let mut checked = 0;
        loop {
            self.0.when(|table| !table.subjects.is_empty()).await;
            let count = self.0.read(|table| table.subjects.len());
            sleep(RECHECK_PERIOD.max(RECHECK_TIME_PER_WATCH.saturating_mul(count as u32))).await;
            if std::mem::replace(&mut checked, store.last_revision()) != checked {
                self.0.update(Table::read_all);
            }
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.watches.0.update(|table| {
            table.subjects.remove(&self.id);
            table.unread.remove(&self.id);
            table.send(WatchRequest { create: None, cancel: Some(CancelWatch { id: self.id }) });
        });
    }
}
