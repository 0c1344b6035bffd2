//! Taking a ticket: numbering it and writing it, both under the latch.
//!
//! The owner is present before its cells are written, and the header is written last. So a process killed
//! at any point leaves only a dead owner's cells, and every number is above that of every ticket that stands.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use super::format::{self, Cell, DATA_BYTES, HEADER_BYTES, Header, MAX_CELLS, State, Table};
use super::own::Own;
use super::queue_file::QueueFile;
use super::{counter, marks};
use crate::model::ticket::{Entry, Mode};
use crate::runtime::os;
use crate::runtime::watched::lock;
use crate::store::View;

pub(super) struct Made {
    pub(super) own: Arc<Own>,
    pub(super) view: View,
}

/// Where a ticket will go.
struct Spot {
    header: Header,
    cells: Vec<u32>,
    /// The table before it, if that was read.
    before: Option<Vec<Cell>>,
}

impl QueueFile {
    /// Returns `None` if the file has left its path, as an idle one may at any time.
    pub(super) async fn join(&self, mode: Mode, data: &[u8], list: bool) -> io::Result<Option<Made>> {
        let parts: Vec<_> = if data.is_empty() { vec![data] } else { data.chunks(DATA_BYTES).collect() };
        let made = self.latched(|| {
            if self.is_detached() {
                return Ok(None);
            }
            let spot = match self.find_spot(parts.len(), list) {
                // The store went, and the counter with it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(_) if !self.is_at_path() => return Ok(None),
                spot => spot?,
            };
            let own = self.write_ticket(&spot, mode, &parts)?;
            // The listing grants with no further check, so it must be of the file that others find.
            if !self.is_at_path() {
                self.abandon(&own);
                return Ok(None);
            }
            Ok(Some((own, spot.before)))
        });
        let Some((own, before)) = made.await? else { return Ok(None) };
        let view = before.filter(|_| list).and_then(|cells| self.view(&cells, &own.entry).ok());
        Ok(Some(Made { own, view: view.unwrap_or_default() }))
    }

    /// What a new ticket needs to know of the `cells` that were there before it.
    fn view(&self, cells: &[Cell], own: &Entry) -> io::Result<View> {
        let last = cells.iter().filter(|cell| cell.is_ticket()).max_by_key(|cell| cell.sequence);
        if let Some(tail) = last.and_then(|last| View::if_enough(last.entry(), own)) {
            return Ok(tail);
        }
        Ok(View::Whole(self.entries(cells)?.into_iter().chain([own.clone()]).collect()))
    }

    fn find_spot(&self, needed: usize, list: bool) -> io::Result<Spot> {
        if !list && let Some(spot) = self.spot_from_spare(needed)? {
            return Ok(spot);
        }
        if let Some(table) = self.mended_table()? {
            return self.spot_from_table(table, needed);
        }
        // The file is new, or is what a power cut left. It gets a header before it has an owner, so that a file in
        // use is always sound.
        let last =
            counter::read(&self.owner.directory)?.max(self.read_header().map_or(0, |header| header.last));
        let header = Header { last, ..Header::default() };
        self.write_header(header)?;
        Ok(Spot { header, cells: (0..needed as u32).collect(), before: Some(Vec::new()) })
    }

    fn spot_from_spare(&self, needed: usize) -> io::Result<Option<Spot>> {
        let Ok(header) = self.read_header() else { return Ok(None) };
        let mut spare = lock(&self.local);
        let mut cells = Vec::new();
        while cells.len() < needed
            && let Some(index) = spare.free.pop()
        {
            if index < header.cells && self.read_cell(index)?.is_some_and(|cell| cell.is_free()) {
                cells.push(index);
            }
        }
        let missing = (needed - cells.len()) as u32;
        if missing > spare.additions || is_time_to_check(header.cells, missing) {
            return Ok(None);
        }
        spare.additions -= missing;
        cells.extend(header.cells..header.cells + missing);
        Ok(Some(Spot { header, cells, before: None }))
    }

    fn spot_from_table(&self, table: Table, needed: usize) -> io::Result<Spot> {
        let Table { mut header, cells: mut before, .. } = table;
        let is_free = |cell: &&Cell| cell.is_free();
        let missing = (needed + 1).saturating_sub(before.iter().filter(is_free).count());
        if lock(&self.local).suspicious || is_time_to_check(header.cells, missing as u32) {
            self.free_cells_of_the_dead(&mut before)?;
        }
        let in_use = before.iter().rposition(|cell| !is_free(&cell)).map_or(0, |last| last as u32 + 1);
        // The successor of the latest release may not have read its proof yet.
        let latest = before.iter().filter(is_free).max_by_key(|cell| cell.sequence).map(|cell| cell.index);
        let latest = latest.filter(|_| in_use > 0);
        if in_use + 8 < header.cells / 2 {
            header.cells = in_use;
        }
        let free = before[..header.cells as usize].iter().filter(is_free).map(|cell| cell.index);
        let mut free: Vec<_> = free.filter(|&index| Some(index) != latest).rev().collect();
        let cells = std::iter::from_fn(|| free.pop()).chain(header.cells..).take(needed).collect();
        let mut local = lock(&self.local);
        (local.free, local.additions) = (free, header.cells / 8);
        Ok(Spot { header, cells, before: Some(before) })
    }

    fn free_cells_of_the_dead(&self, cells: &mut [Cell]) -> io::Result<()> {
        let mut roll = self.roll();
        for cell in cells.iter_mut().filter(|cell| cell.state == State::Standing) {
            // An owner that has just left keeps its proof.
            if !roll.stands(cell)? {
                if self.read_cell(cell.index)?.is_some_and(|now| now.state == State::Standing) {
                    self.set_state(cell.index, State::Left)?;
                }
                cell.state = State::Left;
            }
        }
        drop(roll);
        lock(&self.local).suspicious = false;
        Ok(())
    }

    fn write_ticket(&self, spot: &Spot, mode: Mode, parts: &[&[u8]]) -> io::Result<Arc<Own>> {
        let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let next = spot.header.last.checked_add(1).ok_or_else(format::damaged)?;
        let cells = spot.cells.iter().fold(spot.header.cells, |cells, index| cells.max(index + 1));
        let header = Header { last: next.max(clock), cells, ..spot.header };
        if cells > MAX_CELLS {
            return Err(io::Error::other("has no room for another ticket; wait until its queue is shorter"));
        }
        let owner = self.owner.id();
        let mut local = lock(&self.local);
        if !local.is_present {
            marks::arrive(&self.file, owner)?;
        }
        (local.is_present, local.visits) = (true, local.visits + u64::from(local.own.is_empty()));
        let own = Own::new(format::entry(header.last, spot.cells[0], mode), owner, spot.cells.clone());
        if let Some(displaced) = local.own.insert(spot.cells[0], own.clone()) {
            // Only a file that was changed by hand offers a cell that we are using.
            displaced.update(None);
        }
        drop(local);
        let write = || {
            let mut start = header.encode(&self.name).into_bytes();
            for (part, (&index, data)) in spot.cells.iter().zip(parts).enumerate() {
                let cell = Cell::encode(header.last, owner, mode, part as u16, data);
                if spot.cells == [0] {
                    // It follows the header in the same page, so one write does for both.
                    start = [&start[..], &[0; HEADER_BYTES][start.len()..], &cell].concat();
                } else {
                    self.write(index, 0, &cell)?;
                }
            }
            os::write_at(&self.file, &start, 0)
        };
        write().inspect_err(|_| self.abandon(&own)).map(|()| own)
    }
}

/// A table looks for dead owners each time that it doubles, so they cannot make it grow for ever.
fn is_time_to_check(cells: u32, additions: u32) -> bool {
    (cells..cells + additions).any(u32::is_power_of_two)
}
