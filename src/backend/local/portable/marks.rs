//! What macOS and Windows show of a queue file's owners, with no locks on ranges.
//!
//! An owner has one *beacon* for the whole store: an empty file that is lit for as long as it has that open. It is present
//! in a queue while it has a standing cell there and its beacon is lit.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::format::{self, BELL_SUFFIX, Header, MAX_CELLS, State, Table};
use crate::runtime::os;

/// Returns false if another has it.
pub(super) fn try_latch(file: &File) -> io::Result<bool> {
    os::try_lock_aside(file)
}

pub(super) fn unlatch(file: &File) {
    os::unlock_aside(file);
}

/// The system does not tell.
pub(super) fn latch_holder(_: &File) -> Option<u64> {
    None
}

pub(super) fn is_alive(store: &Path, owner: u64) -> io::Result<bool> {
    is_lit(&store.join(format::owners_file(owner, BELL_SUFFIX)))
}

fn is_lit(beacon: &Path) -> io::Result<bool> {
    match os::is_lit(beacon) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        is_lit => is_lit,
    }
}

/// Of an owner that has a standing cell in the file.
pub(super) fn is_present(store: &Path, _: &File, owner: u64) -> io::Result<bool> {
    is_alive(store, owner)
}

pub(super) fn is_anyone_present(store: &Path, file: &File) -> io::Result<bool> {
    let bytes = os::read_up_to(file, format::offset(MAX_CELLS, 0))?;
    if bytes.is_empty() {
        return Ok(false);
    }
    let header = Header::decode(&bytes).map(|(header, _)| header);
    let Ok(table) = header.and_then(|header| Table::decode(header, bytes)) else {
        return could_anyone_be_present(store, file);
    };
    let standing = table.cells.iter().filter(|cell| cell.state == State::Standing);
    for owner in BTreeSet::from_iter(standing.map(|cell| cell.owner)) {
        if is_alive(store, owner)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// For a file that cannot be read: whether any owner lives that was there when it was last written. None does after a
/// power cut.
fn could_anyone_be_present(store: &Path, file: &File) -> io::Result<bool> {
    let written = file.metadata()?.modified()?;
    for entry in fs::read_dir(store)? {
        let path = entry?.path();
        let came_later =
            || path.metadata().and_then(|beacon| beacon.modified()).is_ok_and(|came| came > written);
        if path.to_string_lossy().ends_with(BELL_SUFFIX) && !came_later() && is_lit(&path)? {
            return Ok(true);
        }
    }
    Ok(false)
}

// A standing cell is all the presence that there is, and a watcher tells the owner itself.

pub(super) fn arrive(_: &File, _owner: u64) -> io::Result<()> {
    Ok(())
}

pub(super) fn depart(_: &File, _owner: u64) {}

pub(super) fn watch(_: &File, _owner: u64, _cell: Option<u32>) -> io::Result<()> {
    Ok(())
}

pub(super) fn unwatch(_: &File, _owner: u64, _cell: Option<u32>) {}
