//! Reading a queue for one of its owners: all of it, or a few tickets without the rest of the table.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use super::format::{self, Cell};
use super::queue_file::QueueFile;
use super::table;
use crate::model::data;
use crate::model::ticket::{Entry, Mode};
use crate::runtime::watched::lock;
use crate::store::StoredTicket;

/// The kernel walks every lock of a file to find one, so the owners of a longer table than this are checked
/// only at that pace, unless a dead one has been seen.
const SHORT_TABLE: usize = 64;
const CHECK_PACE: Duration = Duration::from_millis(500);

impl QueueFile {
    /// The tickets among `cells` in order. A dead owner's may be there, until someone has noticed.
    pub(super) fn entries(&self, cells: &[Cell]) -> io::Result<Vec<Entry>> {
        let parts = cells.iter().filter(|cell| cell.part > 0 && cell.mode == Mode::Pool && !cell.is_free());
        lock(&self.local).parts =
            BTreeMap::from_iter(parts.map(|cell| ((cell.sequence, cell.part), cell.index)));
        let mut tickets: Vec<_> = cells.iter().copied().filter(Cell::is_ticket).collect();
        if std::mem::take(&mut lock(&self.local).suspicious) {
            tickets = self.roll().keep_standing(tickets)?;
        }
        tickets.sort_unstable_by_key(|cell| cell.sequence);
        Ok(tickets.iter().map(Cell::entry).collect())
    }

    pub(super) async fn list(&self) -> io::Result<Vec<Entry>> {
        let Some(table) = self.table().await? else { return Ok(Vec::new()) };
        {
            let mut local = lock(&self.local);
            if table.cells.len() <= SHORT_TABLE || local.checked.is_none_or(|at| at.elapsed() > CHECK_PACE) {
                local.suspicious = true;
                local.checked = Some(Instant::now());
            }
        }
        self.entries(&table.cells)
    }

    pub(super) async fn reread(&self, tickets: &[Entry]) -> io::Result<Vec<Entry>> {
        let read = |cell: &Cell| match cell.mode {
            Mode::Pool => Ok(data::read_into(cell.entry(), &self.read_data(cell)?)),
            _ => Ok(cell.entry()),
        };
        self.standing(tickets).await?.iter().map(read).collect()
    }

    pub(super) async fn inspect(&self) -> io::Result<Vec<StoredTicket>> {
        let Some(table) = self.table().await? else { return Ok(Vec::new()) };
        self.roll().tickets(&table)
    }

    /// The cells of those `tickets` that stand.
    async fn standing(&self, tickets: &[Entry]) -> io::Result<Vec<Cell>> {
        let indexes = || tickets.iter().map(format::cell_of);
        let read = |index: Option<u32>| index.map_or(Ok(None), |index| self.read_cell(index));
        let mut cells: Vec<_> = indexes().map(read).collect::<io::Result<_>>()?;
        if cells.iter().any(Option::is_none) {
            // Damage must not pass for a slot that has come free.
            let table = self.table().await?.map(|table| table.cells).unwrap_or_default();
            cells = indexes().map(|index| table.get(index? as usize).copied()).collect();
        }
        let found = cells.into_iter().zip(tickets).filter_map(|(cell, ticket)| {
            cell.filter(|cell| cell.sequence == ticket.sequence && cell.is_ticket())
        });
        self.roll().keep_standing(found)
    }

    /// The data of a pool ticket that has been listed. It is cut short if the ticket leaves meanwhile.
    fn read_data(&self, ticket: &Cell) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        for index in self.cells_of(ticket) {
            match table::read_cell_with_data(&self.file, index)? {
                Some((cell, part)) if cell.sequence == ticket.sequence => data.extend(part),
                _ => break,
            }
        }
        Ok(data)
    }

    fn cells_of(&self, ticket: &Cell) -> Vec<u32> {
        let local = lock(&self.local);
        let parts = local.parts.range((ticket.sequence, 1)..=(ticket.sequence, u16::MAX));
        [ticket.index].into_iter().chain(parts.map(|(_, &index)| index)).collect()
    }
}
