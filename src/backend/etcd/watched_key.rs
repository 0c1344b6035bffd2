//! What is known of a ticket, or of an empty queue, from events and reads in any order.
//!
//! Knowledge only moves forward: news from an earlier revision, or of an earlier use of the key, is ignored.

use std::sync::Arc;

use bytes::Bytes;

use super::keys::{self, Queue};
use super::proto::{Event, KeyValue, Range};
use crate::model::data;
use crate::model::ticket::{Entry, Mode, Plea};
use crate::runtime::Moment;
use crate::runtime::watched::Watched;
use crate::store::{News, Notice};

pub(super) struct WatchedKey {
    target: Target,
    pub(super) seen: Watched<Seen>,
}

enum Target {
    Ticket { key: Bytes, created: i64, mode: Mode },
    EmptyQueue(Queue),
}

#[derive(Default)]
pub(super) struct Seen {
    /// The ticket is gone, or the queue is no longer empty.
    pub(super) over: bool,
    pub(super) plea: Option<Plea>,
    pub(super) claimed: bool,
    /// A write has left the ticket without the lease that it had.
    pub(super) stripped: bool,
    /// etcd has refused to read it. Whoever waits for it must look again, and so meets the error.
    pub(super) unreadable: bool,
    /// When the read that woke this ticket also showed it standing.
    pub(super) confirmed: Option<Moment>,
    lease: i64,
    modified: i64,
}

impl News for Seen {
    fn notice(&self) -> Option<Notice> {
        Notice::of(self.over, self.plea)
    }
}

impl WatchedKey {
    pub(super) fn ticket(key: Bytes, entry: &Entry) -> Arc<Self> {
        let target = Target::Ticket { key, created: keys::created(entry), mode: entry.mode };
        let seen = Seen { lease: keys::maker(entry).unwrap_or_default(), ..Seen::default() };
        Arc::new(Self { target, seen: Watched::new(seen) })
    }

    pub(super) fn empty_queue(queue: Queue) -> Arc<Self> {
        Arc::new(Self { target: Target::EmptyQueue(queue), seen: Watched::default() })
    }

    /// What to watch, and what to read for [`note_read`](Self::note_read).
    pub(super) fn range(&self) -> Range {
        match &self.target {
            Target::Ticket { key, .. } => Range::key(key),
            Target::EmptyQueue(queue) => queue.range().keys_only(),
        }
    }

    /// A ticket's key.
    pub(super) fn key(&self) -> Option<&Bytes> {
        match &self.target {
            Target::Ticket { key, .. } => Some(key),
            Target::EmptyQueue(_) => None,
        }
    }

    /// A read from before this revision would miss the ticket, and take it for gone.
    pub(super) fn created(&self) -> i64 {
        match self.target {
            Target::Ticket { created, .. } => created,
            Target::EmptyQueue(_) => 0,
        }
    }

    /// Whether a watch that began after `revision` can have missed a change.
    pub(super) fn predates(&self, revision: i64) -> bool {
        !matches!(self.target, Target::Ticket { created, .. } if created >= revision)
    }

    pub(super) fn is_unreadable(&self) -> bool {
        self.seen.read(|seen| seen.unreadable)
    }

    pub(super) fn note_read(&self, found: &[KeyValue]) {
        match &self.target {
            Target::Ticket { created, .. } if !found.iter().any(|found| found.created == *created) => {
                self.end()
            }
            _ => found.iter().for_each(|found| self.note_value(found)),
        }
    }

    pub(super) fn note_event(&self, event: &Event) {
        match &self.target {
            _ if !event.is_delete => self.note_value(&event.key),
            Target::Ticket { key, created, .. } if event.key.key == key && event.key.modified > *created => {
                self.end();
            }
            _ => {}
        }
    }

    fn note_value(&self, found: &KeyValue) {
        match &self.target {
            Target::EmptyQueue(queue) if queue.entry(&found.key, found.created).is_some() => self.end(),
            Target::Ticket { key, created, .. } if found.key == key && found.created > *created => self.end(),
            Target::Ticket { key, created, mode } if found.key == key && found.created == *created => {
                self.seen.update(|seen| {
                    // As it was made, a ticket is neither revoked nor claimed.
                    if found.modified > seen.modified.max(*created) {
                        seen.modified = found.modified;
                        seen.plea = seen.plea.max(data::plea(&found.value));
                        seen.claimed = data::has_claim(&found.value, *mode);
                        seen.stripped = found.lease != seen.lease;
                    }
                });
            }
            _ => {}
        }
    }

    fn end(&self) {
        self.seen.update(|seen| seen.over = true);
    }
}
