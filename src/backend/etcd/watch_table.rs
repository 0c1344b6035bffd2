//! The book of a session's watches: what each is on, how far etcd has got with it, and which must be read.
//!
//! A watch outlasts its ticket by a moment. Keys are used again, and contenders that come straight back stand
//! in the same order, so the next ticket can often take the watch over with no request at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;

use super::proto::{CancelWatch, CreateWatch, Event, NO_PUTS, WatchReply, WatchRequest};
use super::store::BATCH;
use super::watched_key::WatchedKey;
use crate::runtime::Moment;

pub(super) const LINGER: Duration = Duration::from_millis(25);

/// Which events a watch is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interest {
    Deletion,
    Any,
}

#[derive(Default)]
pub(super) struct WatchTable {
    watches: BTreeMap<i64, Entry>,
    /// The watches that nobody uses, by key, and when each may go.
    spare: BTreeMap<(Bytes, Interest), (i64, Moment)>,
    last_id: i64,
    /// Our ids, by the stream's. etcd's proxy ignores those that it is given, and counts a stream's from zero.
    ids: BTreeMap<i64, i64>,
    next_number: i64,
    /// The stream's numbers that etcd has not answered for.
    unanswered: BTreeSet<i64>,
    /// The latest revision after which a watch began. An older read could miss a change that it also does.
    pub(super) newest_start: i64,
    /// The watches whose subjects must be read.
    pub(super) unread: BTreeSet<i64>,
    /// The watches whose subjects etcd has refused to read, until they are tried again.
    pub(super) refused: BTreeSet<i64>,
    stream: Option<UnboundedSender<WatchRequest>>,
}

struct Entry {
    subject: Arc<WatchedKey>,
    interest: Interest,
    /// Its number on the stream.
    number: Option<i64>,
    /// The revision after which it began, once etcd has said.
    start: Option<i64>,
    /// For one key, this tells a new subject all that the earlier events would.
    latest: Option<Box<Event>>,
}

impl WatchTable {
    pub(super) fn add(&mut self, subject: &Arc<WatchedKey>, interest: Interest) -> i64 {
        let spare = subject.key().and_then(|key| self.spare.remove(&(key.clone(), interest)));
        if let Some((id, _)) = spare
            && let Some(entry) = self.watches.get_mut(&id).filter(|entry| !entry.subject.is_unreadable())
        {
            entry.subject = subject.clone();
            entry.latest.iter().for_each(|event| subject.note_event(event));
            self.unread.extend(entry.start.is_some_and(|start| subject.predates(start)).then_some(id));
            return id;
        }
        spare.into_iter().for_each(|(id, _)| self.cancel(id));
        self.last_id += 1;
        self.watches.insert(
            self.last_id,
            Entry { subject: subject.clone(), interest, number: None, start: None, latest: None },
        );
        self.create(self.last_id);
        self.last_id
    }

    pub(super) fn set_aside(&mut self, id: i64, now: Moment) {
        self.unread.remove(&id);
        let Some(Entry { subject, interest, .. }) = self.watches.get(&id) else { return };
        let unwanted = match subject.key().filter(|_| !subject.is_unreadable()) {
            Some(key) => self.spare.insert((key.clone(), *interest), (id, now + LINGER)).map(|(id, _)| id),
            None => Some(id),
        };
        unwanted.into_iter().for_each(|id| self.cancel(id));
    }

    pub(super) fn has_spares(&self) -> bool {
        !self.spare.is_empty()
    }

    pub(super) fn cancel_old_spares(&mut self, now: Moment) {
        let old: Vec<_> = self.spare.extract_if(.., |_, (_, until)| *until <= now).collect();
        old.into_iter().for_each(|(_, (id, _))| self.cancel(id));
    }

    pub(super) fn len(&self) -> usize {
        self.watches.len()
    }

    pub(super) fn subject(&self, id: i64) -> Option<Arc<WatchedKey>> {
        self.watches.get(&id).map(|entry| entry.subject.clone())
    }

    /// Puts the watch on the stream, in place of any that it has there.
    pub(super) fn create(&mut self, id: i64) {
        self.take_off_stream(id);
        let Some(entry) = self.watches.get_mut(&id).filter(|_| self.stream.is_some()) else { return };
        let (number, range) = (self.next_number, entry.subject.range());
        let filters = Vec::from_iter((entry.interest == Interest::Deletion).then_some(NO_PUTS));
        (entry.number, self.next_number) = (Some(number), number + 1);
        self.ids.insert(number, id);
        self.unanswered.insert(number);
        let create = CreateWatch { key: range.key, end: range.end, filters, id: number };
        self.send(WatchRequest { create: Some(create), cancel: None });
    }

    fn take_off_stream(&mut self, id: i64) {
        if let Some(number) = self.watches.get_mut(&id).and_then(|entry| entry.number.take()) {
            self.ids.remove(&number);
            self.unanswered.remove(&number);
            self.send(WatchRequest { create: None, cancel: Some(CancelWatch { id: number }) });
        }
    }

    fn cancel(&mut self, id: i64) {
        self.take_off_stream(id);
        self.watches.remove(&id);
        self.unread.remove(&id);
    }

    /// A stream that has broken is replaced by one with every watch, so a failure here loses nothing.
    fn send(&self, request: WatchRequest) {
        if let Some(stream) = &self.stream {
            let _ = stream.send(request);
        }
    }

    pub(super) fn begin_stream(&mut self, stream: UnboundedSender<WatchRequest>) {
        self.stream = Some(stream);
        let readable = self.watches.iter().filter(|(_, entry)| !entry.subject.is_unreadable());
        Vec::from_iter(readable.map(|(&id, _)| id)).into_iter().for_each(|id| self.create(id));
    }

    /// If the stream was refused, these reads renew the token or find that we are denied.
    pub(super) fn end_stream(&mut self) {
        (self.stream, self.next_number, self.ids, self.unanswered) = Default::default();
        self.watches.values_mut().for_each(|entry| entry.number = None);
        self.cancel_old_spares(Moment(Duration::MAX));
        self.read_all();
    }

    /// Returns false if etcd has refused or ended a watch. A stream keeps the token that it was opened with,
    /// so the cure is a new stream.
    pub(super) fn deliver(&mut self, reply: WatchReply) -> bool {
        // The proxy does not say when a watch began that it shares among its clients.
        let revision = if reply.header.revision == 0 { i64::MAX } else { reply.header.revision };
        let Some((id, entry)) = self.ids.get(&reply.id).and_then(|id| Some((*id, self.watches.get_mut(id)?)))
        else {
            return !(reply.created && reply.cancelled);
        };
        if reply.created && !reply.cancelled {
            self.unanswered.remove(&reply.id);
            (self.newest_start, entry.start) = (self.newest_start.max(revision), Some(revision));
            self.unread.extend(entry.subject.predates(revision).then_some(id));
        }
        for event in reply.events {
            entry.subject.note_event(&event);
            entry.latest = Some(Box::new(event));
        }
        !reply.cancelled
    }

    /// Watches that were asked for together, such as a waiter's two, share one read.
    pub(super) fn is_read_due(&self) -> bool {
        self.unread.len() >= BATCH || (!self.unread.is_empty() && self.unanswered.is_empty())
    }

    pub(super) fn read_all(&mut self) {
        self.unread.extend(self.watches.keys());
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::super::proto::{Header, KeyValue};
    use super::*;
    use crate::model::ticket::{Entry, Mode};

    const KEY: Bytes = Bytes::from_static(b"/a/key");

    fn ticket(created: u64) -> Arc<WatchedKey> {
        WatchedKey::ticket(
            KEY,
            &Entry { id: "key".into(), sequence: created, mode: Mode::Exclusive, share: None },
        )
    }

    /// A table whose one watch began after revision 10, saw its key deleted at 20, and is spare.
    fn with_spare(subject: &Arc<WatchedKey>) -> (WatchTable, UnboundedReceiver<WatchRequest>) {
        let (mut table, (sender, mut requests)) = (WatchTable::default(), unbounded_channel());
        table.begin_stream(sender);
        let id = table.add(subject, Interest::Deletion);
        let events =
            vec![Event { is_delete: true, key: KeyValue { key: KEY, modified: 20, ..KeyValue::default() } }];
        table.deliver(WatchReply {
            created: true,
            header: Header { revision: 10, term: 1 },
            ..WatchReply::default()
        });
        table.deliver(WatchReply { events, ..WatchReply::default() });
        table.set_aside(id, Moment::default());
        assert!(requests.try_recv().unwrap().create.is_some());
        (table, requests)
    }

    #[test]
    fn a_ticket_that_takes_a_watch_over_learns_what_it_has_seen_and_reads_what_it_cannot_have() {
        for (created, is_over, is_read) in [(21, false, false), (15, true, false), (5, true, true)] {
            let ((mut table, requests), subject) = (with_spare(&ticket(1)), ticket(created));
            table.add(&subject, Interest::Deletion);
            table.cancel_old_spares(Moment(LINGER));
            let found = (subject.seen.read(|seen| seen.over), table.is_read_due(), requests.len());
            assert_eq!(found, (is_over, is_read, 0), "{created}");
        }
    }

    #[test]
    fn a_spare_that_is_deaf_to_puts_or_was_refused_is_not_taken_over() {
        for (interest, was_refused) in [(Interest::Any, false), (Interest::Deletion, true)] {
            let old = ticket(1);
            let (mut table, mut requests) = with_spare(&old);
            old.seen.update(|seen| seen.unreadable = was_refused);
            table.add(&ticket(21), interest);
            table.cancel_old_spares(Moment(LINGER));
            let created =
                std::iter::from_fn(|| requests.try_recv().ok()).filter_map(|request| request.create);
            assert_eq!((created.map(|create| create.id).collect(), table.len()), (vec![1], 1));
        }
    }
}
