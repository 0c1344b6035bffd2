//! Ending tickets: our own by leaving their cells, and anyone's by a flag.

use std::io;
use std::sync::Arc;

use super::format::{self, Cell, State};
use super::marks;
use super::own::Own;
use super::queue_file::QueueFile;
use crate::model::error::{Error, ErrorKind};
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Plea};
use crate::runtime::os;
use crate::runtime::watched::lock;

impl QueueFile {
    pub(super) fn stands(&self, own: &Own) -> io::Result<bool> {
        let cell = self.read_cell(own.cells[0])?;
        Ok(own.update(cell.filter(|_| self.is_at_path())))
    }

    /// Ends a ticket that stands. Returns false, having done nothing, if it does not. We stay present.
    pub(super) fn release(&self, own: &Arc<Own>, state: State) -> io::Result<bool> {
        let stands = self.stands(own)?;
        if stands {
            self.vacate(own, state, true);
        }
        Ok(stands)
    }

    /// Ends a ticket in any state, and our presence with the last one.
    pub(super) fn abandon(&self, own: &Arc<Own>) {
        self.vacate(own, State::Left, false);
        self.depart();
    }

    /// `is_checked` says that the first cell has just been seen to be ours.
    fn vacate(&self, own: &Arc<Own>, state: State, is_checked: bool) {
        for (part, &index) in own.cells.iter().enumerate() {
            let is_ours = match part {
                0 if is_checked => Ok(true),
                _ => self.read_cell(index).map(|cell| cell.is_some_and(|cell| own.is_in(&cell))),
            };
            if is_ours
                .and_then(|is_ours| if is_ours { self.set_state(index, state) } else { Ok(()) })
                .is_err()
            {
                // A cell that cannot be left stands until its owner is gone.
                let why = format!("a ticket in {:?} could not be given up; check the disk", self.path);
                self.owner.lease.end(Error::new(ErrorKind::Lost, why));
            }
            if part == 0 {
                self.announce(index);
            }
        }
        if own.was_disturbed() {
            let _ =
                self.owner.directory.remove(&format::revocation_file(self.owner.id(), own.entry.sequence));
        }
        let mut local = lock(&self.local);
        if local.own.get(&own.cells[0]).is_some_and(|known| Arc::ptr_eq(known, own)) {
            local.own.remove(&own.cells[0]);
        }
        drop(local);
        if self.owner.lease.ending().is_some() {
            self.depart();
        }
    }

    /// Ends our presence, unless we have a ticket.
    pub(super) fn depart(&self) {
        let mut local = lock(&self.local);
        if local.own.is_empty() && std::mem::take(&mut local.is_present) {
            marks::depart(&self.file, self.owner.id());
        }
    }

    /// Marks anyone's ticket with a plea, or else as removed. The latch keeps its cell from being reused meanwhile.
    pub(super) async fn flag(
        self: &Arc<Self>,
        ticket: &Entry,
        plea: Option<Plea>,
        why: Option<&Revocation>,
    ) -> io::Result<()> {
        let flagged = self.latched(|| {
            let cell = if self.is_at_path() { self.find(ticket)? } else { None };
            let Some(cell) = cell.filter(Cell::is_ticket) else { return Ok(None) };
            match plea {
                Some(_) if cell.plea > Some(Plea::GiveWay) => {}
                Some(plea) => self.write_plea(&cell, plea, why)?,
                None if cell.is_reservation() => self.lift(&cell)?,
                None => self.write(cell.index, format::REMOVED, &[format::YES])?,
            }
            Ok(Some(cell))
        });
        let Some(cell) = flagged.await? else { return Ok(()) };
        // The owner hears before its successor does.
        self.owner.doorbell.wake(cell.owner, self.key, cell.index);
        self.heed(cell.index);
        if plea.is_none() {
            self.announce(cell.index);
        }
        if plea.is_none() && cell.is_reservation() {
            self.flush().await?;
        }
        Ok(())
    }

    fn write_plea(&self, cell: &Cell, plea: Plea, why: Option<&Revocation>) -> io::Result<()> {
        if let Some(why) = why {
            // A full disk must not keep anyone from revoking.
            let file = self
                .owner
                .directory
                .open_or_create(&format::revocation_file(cell.owner, cell.sequence), true);
            let _ = file.and_then(|file| os::write_at(&file, &serde_json::to_vec(why)?, 0));
        }
        format::pleading(plea).iter().try_for_each(|&(field, byte)| self.write(cell.index, field, &[byte]))
    }
}
