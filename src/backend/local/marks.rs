//! What Linux shows of a queue file's owners: locks on ranges of that file, which go with their process.
//!
//! Offsets are divided into areas, each with one byte for every possible owner.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use smallvec::{SmallVec, smallvec};

use super::format::OWNERS;
use crate::runtime::os;
use crate::runtime::os::linux::ranges::{Hold, find_lock, set_lock};

const LATCH: Range<u64> = area(0);
/// An owner locks its byte here for as long as it has a ticket in the file.
const PRESENCE: Range<u64> = area(1);

/// An owner locks its byte here to be woken when this cell changes, or with `None` when any does.
fn watch_area(cell: Option<u32>) -> Range<u64> {
    area(cell.map_or(2, |cell| 3 + u64::from(cell)))
}

const fn area(index: u64) -> Range<u64> {
    index * OWNERS..(index + 1) * OWNERS
}

fn byte_of(owner: u64, area: Range<u64>) -> Range<u64> {
    area.start + owner..area.start + owner + 1
}

/// Returns false if another has it.
pub(super) fn try_latch(file: &File) -> io::Result<bool> {
    // All these ranges overlap, and the length tells others whom they are waiting for.
    set_lock(file, LATCH.start..LATCH.start + u64::from(os::pid()), Hold::Exclusive)
}

pub(super) fn unlatch(file: &File) {
    let _ = set_lock(file, LATCH, Hold::None);
}

/// The process that holds the latch, by its id in its own namespace.
pub(super) fn latch_holder(file: &File) -> Option<u64> {
    find_lock(file, LATCH).ok().flatten().map(|range| range.end - range.start)
}

pub(super) fn arrive(file: &File, owner: u64) -> io::Result<()> {
    if set_lock(file, byte_of(owner, PRESENCE), Hold::Shared)? {
        return Ok(());
    }
    Err(io::Error::other("is locked by another program; stop that program"))
}

/// Closing would not do: a child that is being spawned has the descriptor until it execs.
pub(super) fn depart(file: &File, owner: u64) {
    let _ = set_lock(file, byte_of(owner, PRESENCE), Hold::None);
}

/// It is not told of the owner of this open file.
pub(super) fn is_present(_store: &Path, file: &File, owner: u64) -> io::Result<bool> {
    Ok(find_lock(file, byte_of(owner, PRESENCE))?.is_some())
}

/// It is not told of the owner of this open file.
pub(super) fn is_anyone_present(_store: &Path, file: &File) -> io::Result<bool> {
    Ok(find_lock(file, PRESENCE)?.is_some())
}

pub(super) fn watch(file: &File, owner: u64, cell: Option<u32>) -> io::Result<()> {
    set_lock(file, byte_of(owner, watch_area(cell)), Hold::Shared).map(drop)
}

pub(super) fn unwatch(file: &File, owner: u64, cell: Option<u32>) {
    let _ = set_lock(file, byte_of(owner, watch_area(cell)), Hold::None);
}

/// Tells `found` of each other owner that watches `cell`.
pub(super) fn find_watchers(file: &File, cell: u32, mut found: impl FnMut(u64)) {
    // The kernel shows one lock at a time, in no order, so each find splits what is left to search.
    let any = watch_area(None);
    let this = watch_area(Some(cell));
    let mut ranges: SmallVec<[_; 4]> =
        if any.end == this.start { smallvec![any.start..this.end] } else { smallvec![any, this] };
    while let Some(range) = ranges.pop() {
        let Ok(Some(lock)) = find_lock(file, range.clone()) else { continue };
        if lock.end == lock.start + 1 {
            found(lock.start % OWNERS);
            ranges
                .extend([range.start..lock.start, lock.end..range.end].into_iter().filter(|r| !r.is_empty()));
        }
    }
}
