//! The highest number of any queue whose file has been removed, and the version of the whole store.
//!
//! Numbers are never below the clock in microseconds, so the counter matters only when the clock has gone
//! back. That is why it needs no flush, and why a missing or damaged one can start again. Reading takes no
//! lock: a process stopped while it raises the counter delays only the removal of idle files.

use std::fs::File;
use std::io;

use super::directory::Directory;
use super::format::{self, COUNTER};
use super::latch::Latch;
use super::layout::{self, KIND, PORTABLE_VERSION};
use crate::runtime::os::{self, Access, Descriptor};
use crate::store::checked_line::{self, Flaw};

/// Off Linux, the usual file has only the [`layout`], and is never written again.
const FILE: &str = if cfg!(portable) { "highest" } else { COUNTER };
const VERSION: u32 = 1;

/// Refuses a store of a later version, and gives a new one its counter.
pub(super) fn check(directory: &Directory) -> io::Result<()> {
    if value(&*open(directory)?)?.is_none() {
        raise(directory, 0)?;
    }
    Ok(())
}

/// [`check`], for one who may not write.
pub(super) fn check_version(directory: &Directory) -> io::Result<()> {
    match directory.open_file(FILE, Access::Read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => value(&file?).map(drop),
    }
}

pub(super) fn read(directory: &Directory) -> io::Result<u64> {
    Ok(value(&*open(directory)?)?.unwrap_or(0))
}

/// Makes the counter at least `number`. Returns false if someone else is raising it.
pub(super) fn raise(directory: &Directory, number: u64) -> io::Result<bool> {
    let file = open(directory)?;
    let Some(_latch) = Latch::try_take(&file)? else { return Ok(false) };
    let old = value(&file)?;
    if old < Some(number) {
        let text = checked_line::encode(KIND, VERSION, format_args!("{number:020}"));
        os::write_at(&file, text.as_bytes(), 0)?;
        if old.is_none() {
            file.set_len(text.len() as u64)?;
        }
    }
    Ok(true)
}

fn open(directory: &Directory) -> io::Result<Descriptor> {
    Descriptor::open(|| directory.open_or_create(FILE, true))
}

fn value(file: &File) -> io::Result<Option<u64>> {
    // A read that races with a write can see part of each.
    for _ in 0..3 {
        match checked_line::decode(KIND, VERSION, &checked_line::read(file)?) {
            Ok((_, body)) => return Ok(body.parse().ok()),
            Err(Flaw::Later(PORTABLE_VERSION)) => return Err(layout::foreign()),
            Err(Flaw::Later(version)) => return Err(format::later(version)),
            Err(Flaw::Damaged) => std::thread::yield_now(),
        }
    }
    Ok(None)
}
