//! The bytes of a queue file, as docs/internals/format.md describes them. Pure.
//!
//! A file is a header and a table of cells. Whatever changes while a ticket stands is a field of its own
//! with one writer, and everything else is under a checksum, so a reader needs no lock.

use std::io;

use super::error::damage;
use crate::model::hash::fnv;
use crate::model::name::Name;
use crate::model::pool::Share;
use crate::model::ticket::{Entry, MAX_SLOTS, Mode, Plea};
use crate::store::checked_line::{self, Flaw};

pub(super) const STORE: &str = "fairlock.d";
pub(super) const COUNTER: &str = "counter";
pub(super) const QUEUE_SUFFIX: &str = ".queue";
pub(super) const BELL_SUFFIX: &str = ".bell";
pub(super) const DRAFT_SUFFIX: &str = ".draft";
pub(super) const RECORD_SUFFIX: &str = ".record";
pub(super) const PARTS_SUFFIX: &str = ".parts";
const KIND: &str = "fairlock-queue";
/// The version of a file while it has a reservation. Clients that would take its owner for dead refuse it.
const WITH_RESERVATIONS: u32 = 2;

/// Cells divide a page, so that KILL cannot cut the write of one short.
pub(super) const CELL_BYTES: usize = 256;
pub(super) const HEADER_BYTES: usize = 5 * CELL_BYTES;
pub(super) const DATA_BYTES: usize = CELL_BYTES - DATA;
pub(super) const MAX_CELLS: u32 = 1 << 20;

// Where a cell's fields start.
pub(super) const STATE: usize = 0;
const REVOKED: usize = 1;
pub(super) const REMOVED: usize = 2;
const REASON: usize = 3;
pub(super) const CLAIM: usize = 4;
const SEQUENCE: usize = 8;
const OWNER: usize = 16;
const MODE: usize = 24;
const PART: usize = 28;
const LENGTH: usize = 30;
const CHECKSUM: usize = 32;
pub(super) const DATA: usize = 40;

// These differ from each other, from zeros and from ones in four bits.
const NO: u8 = 0x0f;
pub(super) const YES: u8 = 0x33;
const SUPERSEDED: u8 = 0x33;
const RELEASED: u8 = 0x55;

/// No claim, from an owner that knows of reservations. One that does not leaves zeros.
const UNCLAIMED: [u8; 4] = [NO; 4];

const SHARED: u32 = u32::MAX;
const POOL: u32 = u32::MAX - 1;

/// The fields and bytes that make a plea, in the order in which to write them.
pub(super) fn pleading(plea: Plea) -> &'static [(usize, u8)] {
    match plea {
        Plea::GiveWay => &[(REASON, SUPERSEDED)],
        Plea::Release => &[(REASON, RELEASED), (REVOKED, YES)],
        Plea::Revoke => &[(REASON, 0), (REVOKED, YES)],
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Standing = 0x0f,
    Left = 0x33,
    /// Left, with every earlier ticket done.
    Cleared = 0x55,
    /// Standing, whether or not its owner is present.
    Reserved = 0x3c,
}

/// How many numbers an owner draws its own from.
pub(super) const OWNERS: u64 = if cfg!(portable) { 1 << 56 } else { 1 << 40 };

pub(super) fn offset(cell: u32, field: usize) -> u64 {
    (HEADER_BYTES + cell as usize * CELL_BYTES + field) as u64
}

/// FNV-1a, 128 bits. The header has the whole name, so a collision is an error and never a shared lock.
pub(super) fn key(name: &Name) -> u128 {
    let step = |sum: u128, byte| (sum ^ u128::from(byte)).wrapping_mul(0x100_0000_0000_0000_0000_013b);
    name.as_str().bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step)
}

pub(super) fn file_name(name: &Name) -> String {
    locks_file(name, QUEUE_SUFFIX)
}

/// The name behind a file's, if only its separators were lost, and they are few and common ones.
pub(super) fn name_behind(file_name: &str, suffix: &str) -> Option<Name> {
    const MOST_SEPARATORS: usize = 6;
    let (stem, _) = file_name.rsplit_once('-')?;
    let mut pieces = stem.split('_');
    if pieces.clone().count() > MOST_SEPARATORS + 1 {
        return None;
    }
    let mut spellings = vec![pieces.next()?.to_owned()];
    for piece in pieces {
        let longer =
            |start: &String| ['/', '-', '_', '.', ':'].map(|separator| format!("{start}{separator}{piece}"));
        spellings = spellings.iter().flat_map(longer).collect();
    }
    let mut names = spellings.iter().filter_map(|text| Name::check(text).ok());
    names.find(|name| locks_file(name, suffix) == file_name)
}

pub(super) fn locks_file(name: &Name, suffix: &str) -> String {
    let plain = name.as_str().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    format!("{}-{:032x}{suffix}", plain.take(40).collect::<String>(), key(name))
}

pub(super) fn owners_file(owner: u64, suffix: &str) -> String {
    format!("{owner:010x}{suffix}")
}

/// Has the [revocation](crate::Revocation) of a ticket. As one of the owner's drafts, it goes when that has.
pub(super) fn revocation_file(owner: u64, sequence: u64) -> String {
    owners_file(owner, &format!(".{sequence}{DRAFT_SUFFIX}"))
}

pub(super) fn damaged() -> io::Error {
    damage("is damaged; it mends itself once its holders and waiters have left, or remove it to evict them")
}

pub(super) fn later(version: u32) -> io::Error {
    let what = format!("has format version {version}; upgrade fairlock, or use another directory");
    io::Error::new(io::ErrorKind::Unsupported, what)
}

pub(super) fn collision() -> io::Error {
    io::Error::other("is in use for another lock name; rename one of the two")
}

pub(super) fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

#[derive(Clone, Copy, Default)]
pub(super) struct Header {
    /// The number of the latest ticket.
    pub(super) last: u64,
    /// Whatever lies beyond this many cells means nothing.
    pub(super) cells: u32,
    /// Whether any of them may be a reservation's.
    pub(super) has_reservations: bool,
}

impl Header {
    pub(super) fn encode(self, name: &Name) -> String {
        let version = if self.has_reservations { WITH_RESERVATIONS } else { 1 };
        checked_line::encode(KIND, version, format_args!("{:020} {:07} {name}", self.last, self.cells))
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<(Self, &str)> {
        let line = bytes[..bytes.len().min(HEADER_BYTES)].split_inclusive(|&byte| byte == b'\n').next();
        let (version, body) = checked_line::decode(KIND, WITH_RESERVATIONS, line.unwrap_or_default())
            .map_err(|flaw| match flaw {
                Flaw::Damaged => damaged(),
                Flaw::Later(version) => later(version),
            })?;
        let fields = || {
            let (last, rest) = body.split_once(' ')?;
            let (cells, name) = rest.split_once(' ')?;
            let cells = cells.parse().ok().filter(|&cells| cells <= MAX_CELLS)?;
            Some((
                Self { last: last.parse().ok()?, cells, has_reservations: version == WITH_RESERVATIONS },
                name,
            ))
        };
        fields().ok_or_else(damaged)
    }
}

/// A ticket, or with a `part` above zero some more of its data.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) index: u32,
    pub(super) state: State,
    pub(super) plea: Option<Plea>,
    pub(super) removed: bool,
    /// A pool ticket has its claim in its data, and zero here once that is written.
    pub(super) slot: Option<u32>,
    /// Whether it has claimed nothing, and its owner knows nothing of reservations.
    pub(super) is_unaware: bool,
    pub(super) sequence: u64,
    pub(super) owner: u64,
    pub(super) mode: Mode,
    pub(super) part: u16,
    pub(super) length: u16,
}

impl Cell {
    /// A standing cell with no flag set.
    pub(super) fn encode(sequence: u64, owner: u64, mode: Mode, part: u16, data: &[u8]) -> [u8; CELL_BYTES] {
        let mode = match mode {
            Mode::Exclusive => 0,
            Mode::Shared => SHARED,
            Mode::Pool => POOL,
            Mode::Slots(limit) => limit,
        };
        let mut bytes = [0; CELL_BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(STATE, &[State::Standing as u8, NO, NO]);
        put(CLAIM, &UNCLAIMED);
        put(SEQUENCE, &sequence.to_le_bytes());
        put(OWNER, &owner.to_le_bytes());
        put(MODE, &mode.to_le_bytes());
        put(PART, &part.to_le_bytes());
        put(LENGTH, &(data.len() as u16).to_le_bytes());
        put(DATA, data);
        let checksum = fnv(&bytes[SEQUENCE..CHECKSUM]);
        bytes[CHECKSUM..DATA].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(super) fn decode(index: u32, bytes: &[u8]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8; CELL_BYTES], at: usize) -> [u8; N] {
            bytes[at..].first_chunk().copied().unwrap_or([0; N])
        }
        let bytes = bytes.first_chunk()?;
        let flag = |at: usize| [NO, YES].contains(&bytes[at]).then_some(bytes[at] == YES);
        let short = |at| u16::from_le_bytes(field(bytes, at));
        let long = |at| u64::from_le_bytes(field(bytes, at));
        let mode = match u32::from_le_bytes(field(bytes, MODE)) {
            SHARED => Mode::Shared,
            POOL => Mode::Pool,
            limit @ 1..=MAX_SLOTS => Mode::Slots(limit),
            _ => Mode::Exclusive,
        };
        let slot = Some(u32::from(short(CLAIM))).filter(|_| short(CLAIM) == !short(CLAIM + 2));
        let cell = Self {
            index,
            state: [State::Standing, State::Left, State::Cleared, State::Reserved]
                .into_iter()
                .find(|&s| s as u8 == bytes[STATE])?,
            plea: match (flag(REVOKED)?, bytes[REASON]) {
                (true, RELEASED) => Some(Plea::Release),
                (true, _) => Some(Plea::Revoke),
                (false, reason) => (reason == SUPERSEDED).then_some(Plea::GiveWay),
            },
            removed: flag(REMOVED)?,
            slot: slot
                .filter(|&slot| mode == Mode::Pool || matches!(mode, Mode::Slots(limit) if slot < limit)),
            is_unaware: field(bytes, CLAIM) == [0; 4],
            sequence: long(SEQUENCE),
            owner: long(OWNER),
            mode,
            part: short(PART),
            length: short(LENGTH),
        };
        let fits = cell.owner < OWNERS && usize::from(cell.length) <= DATA_BYTES;
        (fits && long(CHECKSUM) == fnv(&bytes[SEQUENCE..CHECKSUM])).then_some(cell)
    }

    /// Whether this is a ticket that stands, provided that it is reserved or its owner is present.
    pub(super) fn is_ticket(&self) -> bool {
        !self.is_free() && !self.removed && self.part == 0
    }

    pub(super) fn is_reservation(&self) -> bool {
        self.state == State::Reserved && self.part == 0
    }

    pub(super) fn is_free(&self) -> bool {
        matches!(self.state, State::Left | State::Cleared)
    }

    pub(super) fn entry(&self) -> Entry {
        let share = match (self.mode, self.slot) {
            (Mode::Slots(count), Some(slot)) => Share::of_slot(count, slot),
            _ => None,
        };
        Entry { share, ..entry(self.sequence, self.index, self.mode) }
    }
}

/// With its complement, so that a write seen in part reads as no claim.
pub(super) fn claim(slot: u32) -> [u8; 4] {
    (slot | !slot << 16).to_le_bytes()
}

pub(super) fn entry(sequence: u64, cell: u32, mode: Mode) -> Entry {
    Entry { id: format!("{sequence}-{cell}").into(), sequence, mode, share: None }
}

pub(super) fn cell_of(ticket: &Entry) -> Option<u32> {
    ticket.id.rsplit_once('-')?.1.parse().ok().filter(|&cell| cell < MAX_CELLS)
}

/// A whole file, every cell of which is sound.
pub(super) struct Table {
    pub(super) header: Header,
    pub(super) cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Table {
    pub(super) fn decode(header: Header, bytes: Vec<u8>) -> io::Result<Self> {
        let cell = |index| Cell::decode(index, bytes.get(offset(index, 0) as usize..)?);
        let cells = (0..header.cells).map(cell).collect::<Option<_>>().ok_or_else(damaged)?;
        Ok(Self { header, cells, bytes })
    }

    /// A power cut can leave a header that counts cells which never reached the disk. They are taken as left.
    pub(super) fn decode_after_power_cut(header: Header, mut bytes: Vec<u8>) -> io::Result<Self> {
        bytes.resize(offset(header.cells, 0) as usize, 0);
        for cell in bytes[HEADER_BYTES..].chunks_mut(CELL_BYTES).filter(|cell| **cell == [0; CELL_BYTES]) {
            cell.copy_from_slice(&Cell::encode(0, 0, Mode::Exclusive, 0, &[]));
            cell[STATE] = State::Left as u8;
        }
        Self::decode(header, bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn data(&self, cell: &Cell) -> &[u8] {
        &self.bytes[offset(cell.index, DATA) as usize..][..cell.length.into()]
    }
}
