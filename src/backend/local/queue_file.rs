//! One owner's view of one queue file.
//!
//! A ticket stands while its cell says so, it is reserved or its owner is present,
//! and the file is still at its path. A cell is reused only when its owner has left it or is gone, so an owner writes its
//! own cells without the latch; everyone else writes under it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::Notify;

use super::directory::{self, Directory};
use super::doorbell::Doorbell;
use super::format::{self, Cell, Header, State, Table};
use super::latch::{Latch, Pauses};
use super::marks;
use super::own::Own;
use super::table::{self, Roll};
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::runtime::os::{self, Descriptor, Identity};
use crate::runtime::watched::lock;
use crate::store::lease::Lease;

/// One owner of tickets in one store.
pub(super) struct Owner {
    pub(super) directory: Arc<Directory>,
    pub(super) doorbell: Doorbell,
    pub(super) lease: Arc<Lease>,
}

impl Owner {
    pub(super) fn id(&self) -> u64 {
        self.directory.owner
    }
}

pub(super) struct QueueFile {
    pub(super) owner: Arc<Owner>,
    pub(super) name: Name,
    pub(super) key: u128,
    pub(super) file: Descriptor,
    pub(super) path: PathBuf,
    identity: Identity,
    /// Our own tasks wait for the latch in order, and only the first of them polls it.
    turn: tokio::sync::Mutex<()>,
    pub(super) local: Mutex<Local>,
}

#[derive(Default)]
pub(super) struct Local {
    /// Our tickets, by cell.
    pub(super) own: BTreeMap<u32, Arc<Own>>,
    /// Whether we have shown our presence: while we have a ticket, and between those of a name in constant use.
    pub(super) is_present: bool,
    /// How often we have gone from no ticket to one.
    pub(super) visits: u64,
    /// Our watches: by cell, or under `None` for all cells.
    pub(super) watches: BTreeMap<Option<u32>, Arc<Notify>>,
    /// Cells that were free when the table was last read for a ticket, the lowest last.
    pub(super) free: Vec<u32>,
    /// How many cells may be added at the end before it is read again. So a long one is not read every time.
    pub(super) additions: u32,
    /// Set from when a dead owner's ticket is seen until a listing has none.
    pub(super) suspicious: bool,
    /// When a listing last looked for dead owners.
    pub(super) checked: Option<Instant>,
    /// The further cells of the pool tickets in the last listing, by sequence and part.
    pub(super) parts: BTreeMap<(u64, u16), u32>,
    detached: bool,
    /// How many cells the file had when it was last read.
    cells: u32,
    /// The file's time and size at the last patrol, and for how many patrols they have been the same.
    stamp: (i64, i64, u64),
    quiet: u32,
}

impl Local {
    pub(super) fn wake(&self, cell: u32) {
        [Some(cell), None]
            .iter()
            .filter_map(|cell| self.watches.get(cell))
            .for_each(|watch| watch.notify_waiters());
    }

    fn wake_all(&self) {
        self.watches.values().for_each(|watch| watch.notify_waiters());
    }
}

/// What keeps our tickets standing.
impl AsRef<File> for QueueFile {
    fn as_ref(&self) -> &File {
        self.owner.doorbell.evidence(&self.file)
    }
}

/// A [`Roll`] that makes the next listing look for the dead if it has met one.
pub(super) struct OwnersRoll<'a>(&'a QueueFile, Roll<'a>);

impl<'a> Deref for OwnersRoll<'a> {
    type Target = Roll<'a>;

    fn deref(&self) -> &Roll<'a> {
        &self.1
    }
}

impl DerefMut for OwnersRoll<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.1
    }
}

impl Drop for OwnersRoll<'_> {
    fn drop(&mut self) {
        if self.1.has_missed_anyone() {
            lock(&self.0.local).suspicious = true;
        }
    }
}

impl QueueFile {
    pub(super) fn open(owner: &Arc<Owner>, name: &Name, file_name: &str, create: bool) -> io::Result<Self> {
        let file = Descriptor::open(|| owner.directory.open_or_create(file_name, create))?;
        os::skip_access_times(&file);
        Ok(Self {
            owner: owner.clone(),
            name: name.clone(),
            key: format::key(name),
            identity: os::identity_of(&file)?,
            file,
            path: owner.directory.path.join(file_name),
            turn: Default::default(),
            local: Mutex::default(),
        })
    }

    pub(super) fn roll(&self) -> OwnersRoll<'_> {
        let is_present = !lock(&self.local).own.is_empty();
        OwnersRoll(self, Roll::new(&self.owner.directory, &self.file, is_present.then(|| self.owner.id())))
    }

    /// Whether the file was found to have left its path. It is never used again after that.
    pub(super) fn is_detached(&self) -> bool {
        lock(&self.local).detached
    }

    pub(super) fn is_at_path(&self) -> bool {
        let is_there = directory::is_still_at(&self.path, &self.file, self.identity)
            && self.owner.doorbell.is_in_sight()
            && !self.is_detached();
        if !is_there {
            self.detach();
        }
        is_there
    }

    pub(super) fn detach(&self) {
        let mut local = lock(&self.local);
        local.detached = true;
        local.own.values().for_each(|own| _ = own.update(None));
        local.wake_all();
    }

    /// Runs `work` under the latch, however long that takes to get.
    pub(super) async fn latched<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _turn = self.turn.lock().await;
        let mut pauses = Pauses::new();
        loop {
            if let Some(_latch) = Latch::try_take(&self.file)? {
                return work();
            }
            if !self.is_at_path() {
                // The latch of a removed file guards nothing, and `work` does not touch a detached one.
                return work();
            }
            pauses.sleep().await;
        }
    }

    fn read_start(&self, cells: u32) -> io::Result<(Header, Vec<u8>)> {
        let mut bytes = vec![0; format::offset(cells, 0) as usize];
        let length = os::read_at(&self.file, &mut bytes, 0)?;
        bytes.truncate(length);
        let (header, name) = Header::decode(&bytes)?;
        if name != self.name.as_str() {
            return Err(format::collision());
        }
        lock(&self.local).cells = header.cells;
        Ok((header, bytes))
    }

    pub(super) fn read_header(&self) -> io::Result<Header> {
        Ok(self.read_start(0)?.0)
    }

    /// Without the latch, a cell that is being reused can look damaged.
    pub(super) fn read_table(&self) -> io::Result<Table> {
        loop {
            let room = lock(&self.local).cells + 8;
            let (header, bytes) = self.read_start(room)?;
            if header.cells <= room {
                return Table::decode(header, bytes);
            }
        }
    }

    pub(super) fn write_header(&self, header: Header) -> io::Result<()> {
        os::write_at(&self.file, header.encode(&self.name).as_bytes(), 0)
    }

    /// For whoever has the latch. A file in use is always sound, so what a power cut has left of one with a
    /// reservation is mended first. `None` means that nothing in it is worth keeping.
    pub(super) fn mended_table(&self) -> io::Result<Option<Table>> {
        match self.read_table() {
            Err(error) if format::is_damage(&error) && !self.is_used()? => {
                let Some(table) = table::with_reservation(&self.file)? else { return Ok(None) };
                os::write_at(&self.file, table.bytes(), 0).map(|()| Some(table))
            }
            table => table.map(Some),
        }
    }

    /// The table, unless the file is in a state that only an unused one can be in.
    pub(super) async fn table(&self) -> io::Result<Option<Table>> {
        let read = || match self.read_table() {
            Err(error) if format::is_damage(&error) && self.is_detached() => Ok(None),
            // A file is empty until its first ticket, and a power cut can leave anything in it.
            Err(error) if format::is_damage(&error) && !self.is_used()? => {
                table::with_reservation(&self.file)
            }
            table => table.map(Some),
        };
        match read() {
            Err(error) if format::is_damage(&error) => {}
            table => return table,
        }
        let mut pauses = Pauses::new();
        loop {
            let latch = Latch::try_take(&self.file)?;
            match read() {
                Err(error) if format::is_damage(&error) && latch.is_none() => {}
                table => return table,
            }
            pauses.sleep().await;
        }
    }

    /// Whether anyone has a ticket here.
    pub(super) fn is_used(&self) -> io::Result<bool> {
        Ok(!lock(&self.local).own.is_empty()
            || marks::is_anyone_present(&self.owner.directory.path, &self.file)?)
    }

    pub(super) fn read_cell(&self, index: u32) -> io::Result<Option<Cell>> {
        table::read_cell(&self.file, index)
    }

    /// The cell of `ticket`, unless it has been reused or cannot be read.
    pub(super) fn find(&self, ticket: &Entry) -> io::Result<Option<Cell>> {
        let Some(index) = format::cell_of(ticket) else { return Ok(None) };
        Ok(self.read_cell(index)?.filter(|cell| cell.sequence == ticket.sequence && cell.part == 0))
    }

    pub(super) fn write(&self, cell: u32, field: usize, bytes: &[u8]) -> io::Result<()> {
        os::write_at(&self.file, bytes, format::offset(cell, field))
    }

    pub(super) fn set_state(&self, cell: u32, state: State) -> io::Result<()> {
        self.write(cell, format::STATE, &[state as u8])
    }

    /// Acts on a wake-up about this cell.
    pub(super) fn heed(&self, cell: u32) {
        let local = lock(&self.local);
        if let (Some(own), true) = (local.own.get(&cell), !local.detached)
            && let Ok(found) = self.read_cell(cell)
        {
            own.update(found);
        }
        local.wake(cell);
    }

    /// Whether we have tickets here, and each of them is asleep behind another.
    pub(super) fn only_waits(&self) -> bool {
        let local = lock(&self.local);
        let is_waiting = |own: &Arc<Own>| !own.is_at_front.load(Ordering::Relaxed);
        !local.own.is_empty() && !local.watches.is_empty() && local.own.values().all(is_waiting)
    }

    /// Finds what no wake-up told us of: the file removed or changed by hand, or one that was lost.
    pub(super) fn patrol(&self, is_late: bool) {
        let (true, Ok(file)) = (self.is_at_path(), self.file.metadata()) else { return };
        let mut local = lock(&self.local);
        let stamp = os::stamp(&file);
        local.quiet = if stamp == local.stamp { local.quiet.wrapping_add(1) } else { 0 };
        local.stamp = stamp;
        // File times are coarse, so the patrol after a change looks too. A death changes no time at all.
        let is_due = local.quiet < 2 || local.quiet.is_multiple_of(20);
        if is_due {
            for (&cell, own) in &local.own {
                if let Ok(found) = self.read_cell(cell) {
                    own.update(found);
                }
            }
        }
        if is_late || is_due {
            local.wake_all();
        }
    }
}
