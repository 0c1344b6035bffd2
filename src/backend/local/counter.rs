//! The highest number of any queue whose file has been removed, and the version of the whole store.
//!
//! Numbers are never below the clock in microseconds, so the counter matters only when the clock has gone
//! back. That is why it needs no flush, and why a missing or damaged one can start again. Reading takes no
//! lock: a process stopped while it raises the counter delays only the removal of idle files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::bell::Bell;
use super::descriptor::Descriptor;
use super::directory::persist;
use super::format;
use super::latch::Latch;
use crate::store::checked_line::{self, Flaw};

pub(super) const FILE: &str = "counter";
const KIND: &str = "fairlock-counter";

/// Refuses a store of a later version, and gives a new one its counter.
pub(super) fn check(bell: &Bell) -> io::Result<()> {
    if value(&*open(bell)?)?.is_none() {
        raise(bell, 0)?;
    }
    Ok(())
}

pub(super) fn read(bell: &Bell) -> io::Result<u64> {
    Ok(value(&*open(bell)?)?.unwrap_or(0))
}

/// Makes the counter at least `number`. Returns false if someone else is raising it.
pub(super) fn raise(bell: &Bell, number: u64) -> io::Result<bool> {
    let file = open(bell)?;
    let Some(_latch) = Latch::try_take(&file)? else { return Ok(false) };
    let old = value(&file)?;
    if old < Some(number) {
        let text = checked_line::encode(KIND, &format!("{number:020}"));
        file.write_all_at(text.as_bytes(), 0)?;
        if old.is_none() {
            file.set_len(text.len() as u64)?;
        }
    }
    Ok(true)
}

fn open(bell: &Bell) -> io::Result<Descriptor> {
    persist(|| Descriptor::open(|| bell.directory.open_file(FILE)), || bell.create_file(FILE))
}

fn value(file: &File) -> io::Result<Option<u64>> {
    // A read that races with a write can see part of each.
    for _ in 0..3 {
        match checked_line::decode(KIND, &checked_line::read(file)?) {
            Ok(body) => return Ok(body.parse().ok()),
            Err(Flaw::Later(version)) => return Err(format::later(version)),
            Err(Flaw::Damaged) => std::thread::yield_now(),
        }
    }
    Ok(None)
}
