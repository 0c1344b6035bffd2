//! Our own tickets. Each writes only its own cells, which nobody reuses before it has left them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::desk::Desk;
use super::directory::explain;
use super::format::{self, Cell, PRESENCE, State};
use super::os::{self, Hold};
use super::queue::Queue;
use crate::model::error::Result;
use crate::model::ticket::Entry;
use crate::runtime::watched::{Watched, lock};
use crate::store::{Evidence, Notice, OwnTicket};

pub(super) struct Own {
    pub(super) entry: Entry,
    owner: u64,
    /// The ticket's cell, then those of the rest of its data.
    cells: Vec<u32>,
    news: Watched<News>,
}

#[derive(Default)]
struct News {
    revoked: bool,
    removed: bool,
}

impl Own {
    pub(super) fn new(entry: Entry, owner: u64, cells: Vec<u32>) -> Arc<Self> {
        Arc::new(Self { entry, owner, cells, news: Watched::default() })
    }

    fn is_in(&self, cell: &Cell) -> bool {
        (cell.sequence, cell.owner) == (self.entry.sequence, self.owner)
    }

    /// Takes in what the ticket's cell holds now. Returns whether the ticket stands; once not, never again.
    pub(super) fn update(&self, cell: Option<Cell>) -> bool {
        let cell = cell.filter(|cell| self.is_in(cell) && cell.is_ticket());
        self.news.update(|news| {
            news.removed |= cell.is_none();
            news.revoked |= cell.is_some_and(|cell| cell.revoked);
            !news.removed
        })
    }
}

impl Queue {
    fn stands(&self, own: &Own) -> io::Result<bool> {
        let cell = self.read_cell(own.cells[0])?;
        Ok(own.update(cell.filter(|_| self.is_at_path())))
    }

    /// Ends a ticket, and our presence with the last one.
    pub(super) fn vacate(&self, own: &Arc<Own>, state: State) {
        for (part, &index) in own.cells.iter().enumerate() {
            let left = self.read_cell(index).and_then(|cell| match cell {
                Some(cell) if own.is_in(&cell) => self.leave(index, state),
                _ => Ok(()),
            });
            if left.is_err() {
                self.bell.broken.set(true);
            }
            if part == 0 {
                self.announce(index);
            }
        }
        let mut local = lock(&self.local);
        if local.own.get(&own.cells[0]).is_some_and(|known| Arc::ptr_eq(known, own)) {
            local.own.remove(&own.cells[0]);
        }
        if local.own.is_empty() {
            // Closing would not do: a child that is being spawned has the descriptor until it execs.
            let _ = os::set_lock(&self.file, format::byte_of(own.owner, PRESENCE), Hold::None);
        }
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub(super) struct LocalTicket {
    desk: Arc<Desk>,
    queue: Arc<Queue>,
    own: Arc<Own>,
    /// Whether a revocation has been reported.
    told: AtomicBool,
}

impl LocalTicket {
    pub(super) fn new(desk: Arc<Desk>, queue: Arc<Queue>, own: Arc<Own>) -> Self {
        Self { desk, queue, own, told: false.into() }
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

    fn evidence(&self) -> Option<Evidence> {
        Some(Arc::<Queue>::downgrade(&self.queue))
    }

    async fn notice(&self) -> Notice {
        let news = &self.own.news;
        if self.told.swap(true, Ordering::Relaxed) {
            news.when(|news| news.removed).await;
        } else {
            news.when(|news| news.removed || news.revoked).await;
        }
        if news.read(|news| news.removed) { Notice::Removed } else { Notice::Revoked }
    }

    async fn stands(&self) -> Result<bool> {
        self.queue.stands(&self.own).map_err(|error| explain(&self.queue.path, &error))
    }

    async fn claim(&self, slot: u32) -> Result<bool> {
        if !self.stands().await? {
            return Ok(false);
        }
        let cell = self.own.cells[0];
        let written = self.queue.write(cell, format::CLAIM, &format::claim(slot));
        written.map_err(|error| explain(&self.queue.path, &error))?;
        self.queue.announce(cell);
        self.stands().await
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let stood = self.stands().await;
        let cleared = clears && matches!(stood, Ok(true));
        self.queue.vacate(&self.own, if cleared { State::Cleared } else { State::Left });
        self.desk.retire(&self.queue).await;
        stood
    }
}
