//! One of our own tickets, as the queue's rule uses it.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use async_trait::async_trait;

use super::error::explain;
use super::format::{self, DATA_BYTES, State};
use super::open_store::OpenStore;
use super::own::Own;
use super::queue_file::QueueFile;
use crate::model::data::{self, Note};
use crate::model::error::Result;
use crate::model::ticket::{Entry, Plea};
use crate::runtime::blocking::Bell;
use crate::runtime::watched::lock;
use crate::store::{Evidence, Notice, OwnTicket, Wake};

/// Data cannot grow in its cells, so this takes the place of its closing brace. Each time is before any ticket's,
/// and stays a number of 13 digits however much of a write is seen.
const ROOM_FOR_TIME: &[u8] = br#","until_ms":1000000000000,"held_ms":1000000000000}"#;
const AFTER_DEADLINE: usize = r#","held_ms":1000000000000}"#.len();

pub(super) fn with_room(data: &[u8]) -> Vec<u8> {
    [&data[..data.len() - 1], ROOM_FOR_TIME].concat()
}

fn digits(time: SystemTime) -> String {
    data::millis(time).clamp(1_000_000_000_000, 9_999_999_999_999).to_string()
}

pub(super) struct LocalTicket {
    pub(super) store: Arc<OpenStore>,
    /// The store that the session uses for new tickets.
    pub(super) current: Weak<Mutex<Option<Arc<OpenStore>>>>,
    pub(super) queue: Arc<QueueFile>,
    pub(super) own: Arc<Own>,
    /// Of its data, [with room](with_room).
    pub(super) length: usize,
}

impl LocalTicket {
    fn check(&self) -> Result<bool> {
        self.queue.stands(&self.own).map_err(|error| explain(&self.queue.path, &error))
    }

    /// Overwrites the part of the data that ends `back` bytes before its end.
    fn patch(&self, back: usize, text: &str) -> io::Result<()> {
        let (mut at, mut bytes) = (self.length - back - text.len(), text.as_bytes());
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(DATA_BYTES - at % DATA_BYTES));
            self.queue.write(self.own.cells[at / DATA_BYTES], format::DATA + at % DATA_BYTES, part)?;
            (at, bytes) = (at + part.len(), rest);
        }
        Ok(())
    }

    fn write_note(&self, note: &Note<'_>) -> io::Result<()> {
        let slot = match note {
            Note::Slot(slot) => *slot,
            Note::Members(share) => self.patch(ROOM_FOR_TIME.len() + 1, &share.bits()).map(|()| 0)?,
            Note::Held { since, deadline } => {
                deadline.map_or(Ok(()), |end| self.patch(AFTER_DEADLINE, &digits(end)))?;
                return self.patch(1, &digits(*since));
            }
        };
        self.queue.write(self.own.cells[0], format::CLAIM, &format::claim(slot))?;
        self.queue.announce(self.own.cells[0]);
        Ok(())
    }
}

#[async_trait]
impl OwnTicket for LocalTicket {
    fn entry(&self) -> &Entry {
        &self.own.entry
    }

    fn fence(&self) -> u64 {
        self.own.entry.sequence
    }

    /// Every grant asks for this first.
    fn evidence(&self) -> Option<Evidence> {
        self.own.is_at_front.store(true, Ordering::Relaxed);
        self.store.stir();
        Some(Arc::<QueueFile>::downgrade(&self.queue))
    }

    fn bell(&self) -> Option<Weak<dyn Bell>> {
        self.store.owner.doorbell.for_callers()
    }

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        Notice::next(&self.own.news, heard).await
    }

    async fn stands(&self, _after: Wake) -> Result<bool> {
        self.check()
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        if !self.check()? {
            return Ok(false);
        }
        self.write_note(note).map_err(|error| explain(&self.queue.path, &error))?;
        self.check()
    }

    async fn reserve(&self) -> Result<bool> {
        let is_reserved = tokio::select! {
            biased;
            why = self.queue.owner.lease.ended() => return Err(why),
            done = self.queue.reserve(&self.own) => done.map_err(|error| explain(&self.queue.path, &error))?,
        };
        if is_reserved {
            self.queue.depart();
        }
        Ok(is_reserved)
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let stood = self.queue.release(&self.own, if clears { State::Cleared } else { State::Left });
        if !matches!(stood, Ok(true)) {
            self.queue.abandon(&self.own);
            // No wake-up gets through a store that has been removed, but the closing of our pipe does.
            let gone = self
                .current
                .upgrade()
                .map(|current| lock(&current).take_if(|store| !store.owner.doorbell.is_at_path()));
            drop(gone);
        }
        self.store.retire(&self.queue).await;
        stood.map_err(|error| explain(&self.queue.path, &error))
    }
}
