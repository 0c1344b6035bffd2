//! Reading the tickets of a queue file. It takes no lock, and so needs no right to write.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use super::directory::Directory;
use super::format::{self, CELL_BYTES, Cell, HEADER_BYTES, Header, MAX_CELLS, State, Table};
use super::marks;
use crate::model::data::{self, Note};
use crate::model::revocation::Revocation;
use crate::model::ticket::{Mode, Plea};
use crate::runtime::os::{self, Access};
use crate::store::StoredTicket;

/// No revocation is longer.
const LONGEST_REVOCATION: u64 = 4096;

pub(super) fn read_header(file: &File) -> io::Result<(Header, String)> {
    let mut bytes = [0; HEADER_BYTES];
    let length = os::read_at(file, &mut bytes, 0)?;
    Header::decode(&bytes[..length]).map(|(header, name)| (header, name.into()))
}

pub(super) fn read_cell(file: &File, index: u32) -> io::Result<Option<Cell>> {
    let mut bytes = [0; CELL_BYTES];
    let length = os::read_at(file, &mut bytes, format::offset(index, 0))?;
    Ok(Cell::decode(index, &bytes[..length]))
}

pub(super) fn read_cell_with_data(file: &File, index: u32) -> io::Result<Option<(Cell, Vec<u8>)>> {
    let mut bytes = [0; CELL_BYTES];
    let length = os::read_at(file, &mut bytes, format::offset(index, 0))?;
    let data = |cell: &Cell| bytes[format::DATA..][..cell.length.into()].to_vec();
    Ok(Cell::decode(index, &bytes[..length]).map(|cell| (cell, data(&cell))))
}

pub(super) fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    os::read_up_to(file, format::offset(MAX_CELLS, 0))
}

/// The table of a file in which nobody is present, if it has a reservation. All else in it is of the dead, so damage
/// matters only then.
pub(super) fn with_reservation(file: &File) -> io::Result<Option<Table>> {
    let header = match read_header(file) {
        Ok((header, _)) if !header.has_reservations => return Ok(None),
        Ok((header, _)) => Some(header),
        Err(error) if format::is_damage(&error) => None,
        Err(error) => return Err(error),
    };
    let bytes = read_whole(file)?;
    let mut cells = bytes.chunks(CELL_BYTES).filter_map(|cell| Cell::decode(0, cell));
    let shows_one = cells.any(|cell| cell.is_reservation());
    let table = match header {
        None if !shows_one => return Ok(None),
        None => None,
        Some(header) if shows_one => Table::decode_after_power_cut(header, bytes).ok(),
        // Someone was killed while making or lifting it.
        Some(header) if Table::decode(header, bytes).is_ok() => return Ok(None),
        Some(_) => None,
    };
    let remedy = "is damaged, and has had a reservation; check what that guards, then remove the file";
    table.map(Some).ok_or_else(|| io::Error::other(remedy))
}

/// Which owners are present, each asked once.
pub(super) struct Roll<'a> {
    directory: &'a Directory,
    file: &'a File,
    ourselves: Option<u64>,
    known: BTreeMap<u64, bool>,
}

impl<'a> Roll<'a> {
    /// The kernel does not show us our own lock, so we say whether we are present.
    pub(super) fn new(directory: &'a Directory, file: &'a File, ourselves: Option<u64>) -> Self {
        Self { directory, file, ourselves, known: BTreeMap::new() }
    }

    /// The cell must have been read before the roll began: an owner is present before it writes one.
    pub(super) fn stands(&mut self, cell: &Cell) -> io::Result<bool> {
        if cell.state == State::Reserved || self.has(cell.owner)? {
            return Ok(true);
        }
        // Its owner may have reserved it and gone since it was read.
        let now = read_cell(self.file, cell.index)?;
        Ok(now.is_some_and(|now| now.state == State::Reserved && now.sequence == cell.sequence))
    }

    fn has(&mut self, owner: u64) -> io::Result<bool> {
        if self.ourselves == Some(owner) {
            return Ok(true);
        }
        if let Some(&is_present) = self.known.get(&owner) {
            return Ok(is_present);
        }
        let is_present = marks::is_present(&self.directory.path, self.file, owner)?;
        self.known.insert(owner, is_present);
        Ok(is_present)
    }

    pub(super) fn has_missed_anyone(&self) -> bool {
        self.known.values().any(|is_present| !is_present)
    }

    pub(super) fn keep_standing(&mut self, cells: impl IntoIterator<Item = Cell>) -> io::Result<Vec<Cell>> {
        let standing = |cell: Cell| self.stands(&cell).map(|stands| stands.then_some(cell)).transpose();
        cells.into_iter().filter_map(standing).collect()
    }

    /// The tickets of `table` that stand, in order.
    pub(super) fn tickets(&mut self, table: &Table) -> io::Result<Vec<StoredTicket>> {
        let mut cells = table.cells.clone();
        cells.sort_unstable_by_key(|cell| (cell.sequence, cell.owner, cell.part));
        let mut stored = Vec::new();
        for parts in cells.chunk_by(|a, b| (a.sequence, a.owner) == (b.sequence, b.owner)) {
            let ticket = parts[0];
            if ticket.is_ticket() && self.stands(&ticket)? {
                let data = Vec::from_iter(parts.iter().flat_map(|part| table.data(part)).copied());
                let data = with_flags(self.directory, &ticket, data);
                let entry = data::read_into(ticket.entry(), &data);
                stored.push(StoredTicket { entry, fence: ticket.sequence, data, created: None });
            }
        }
        Ok(stored)
    }
}

/// A ticket's data with what other back ends keep in it.
fn with_flags(directory: &Directory, ticket: &Cell, mut data: Vec<u8>) -> Vec<u8> {
    if let Some(slot) = ticket.slot.filter(|_| ticket.mode != Mode::Pool) {
        data = data::noted(&data, &Note::Slot(slot));
    }
    if ticket.is_reservation() {
        data = data::marked_reserved(&data);
    }
    if let Some(plea) = ticket.plea {
        let why = if plea == Plea::Revoke { revocation(directory, ticket) } else { None };
        data = data::pleading(&data, plea, why.as_ref());
    }
    data
}

fn revocation(directory: &Directory, ticket: &Cell) -> Option<Revocation> {
    let file_name = format::revocation_file(ticket.owner, ticket.sequence);
    let file = directory.open_file(&file_name, Access::Read).ok()?;
    serde_json::from_reader(io::BufReader::new(file.take(LONGEST_REVOCATION))).ok()
}
