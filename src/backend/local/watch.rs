//! What a waiter watches, and what it finds there.

use std::io;
use std::sync::Arc;

use tokio::sync::Notify;

use super::format::{self, Cell, State};
use super::marks;
use super::queue_file::QueueFile;
use crate::model::ticket::{Entry, Until};
use crate::runtime::watched::lock;
use crate::store::Wake;

pub(super) struct Watch<'a> {
    queue: &'a QueueFile,
    /// With `None`, any.
    cell: Option<u32>,
    pub(super) woken: Arc<Notify>,
}

impl<'a> Watch<'a> {
    pub(super) fn set(queue: &'a QueueFile, tickets: &[Entry]) -> io::Result<Self> {
        let cell = if let [only] = tickets { format::cell_of(only) } else { None };
        let watch = Self { queue, cell, woken: lock(&queue.local).watches.entry(cell).or_default().clone() };
        marks::watch(&queue.file, queue.owner.id(), cell)?;
        Ok(watch)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // The other reference is the map's.
        if Arc::strong_count(&self.woken) == 2 {
            lock(&self.queue.local).watches.remove(&self.cell);
            marks::unwatch(&self.queue.file, self.queue.owner.id(), self.cell);
        }
    }
}

impl QueueFile {
    /// The cells of `tickets`, or why there is no more need to wait.
    pub(super) fn in_the_way(&self, tickets: &[Entry], until: Until) -> io::Result<Result<Vec<Cell>, Wake>> {
        if self.is_detached() || tickets.is_empty() {
            return Ok(Err(Wake::Changed));
        }
        let mut cells = Vec::new();
        for ticket in tickets {
            match self.find(ticket)? {
                Some(cell) if cell.state == State::Cleared && tickets.len() == 1 => {
                    return Ok(Err(Wake::Cleared));
                }
                Some(cell) if cell.is_ticket() && (until == Until::Gone || cell.slot.is_none()) => {
                    cells.push(cell)
                }
                _ => return Ok(Err(Wake::Changed)),
            }
        }
        let standing = self.roll().keep_standing(cells)?;
        if standing.len() < tickets.len() {
            return Ok(Err(Wake::Changed));
        }
        Ok(Ok(standing))
    }
}
