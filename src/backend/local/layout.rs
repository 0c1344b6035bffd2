//! Keeping systems apart. Their locks do not see each other, and a container and its host may share a directory.
//!
//! Every release reads the version in the file `counter`, and leaves a store of a later one alone. So a store of macOS or
//! Windows is born with a version there that Linux will never reach, and the name of its system.

use std::io;

use super::format::{self, COUNTER, STORE};
use crate::runtime::os::{self, Access, Folder};
use crate::store::checked_line::{self, Flaw};

pub(super) const KIND: &str = "fairlock-counter";
pub(super) const PORTABLE_VERSION: u32 = 1001;
const SYSTEM: &str = std::env::consts::OS;

/// Call it on a new store, before that has its name.
pub(super) fn declare(store: &Folder) -> io::Result<()> {
    if !cfg!(portable) {
        return Ok(());
    }
    let file = store.make_file(COUNTER)?;
    os::write_at(&file, checked_line::encode(KIND, PORTABLE_VERSION, SYSTEM).as_bytes(), 0)?;
    file.sync_all()?;
    store.flush()
}

/// Refuses another system's store. On Linux, the reading of the counter does. One that has been emptied is not found.
pub(super) fn check(store: &Folder) -> io::Result<()> {
    if !cfg!(portable) {
        return Ok(());
    }
    let line = match store.open_file(COUNTER, Access::Read) {
        Ok(Some(file)) => checked_line::read(&file)?,
        Ok(None) => Vec::new(),
        Err(error) if error.kind() == io::ErrorKind::NotFound && lacks_only_a_counter(store)? => Vec::new(),
        Err(error) => return Err(error),
    };
    match checked_line::decode(KIND, PORTABLE_VERSION, &line) {
        Ok((PORTABLE_VERSION, SYSTEM)) => Ok(()),
        Err(Flaw::Later(version)) => Err(format::later(version)),
        Ok(_) | Err(Flaw::Damaged) => Err(foreign()),
    }
}

/// Another process may have made an emptied store anew since we looked.
fn lacks_only_a_counter(store: &Folder) -> io::Result<bool> {
    let has_files = store.names()?.flatten().any(|name| name != "." && name != "..");
    Ok(has_files && !store.has(COUNTER))
}

pub(super) fn foreign() -> io::Error {
    let what = format!(
        "has the locks of another operating system, which would not exclude this one's; use another directory, or a \
         service for both. If nothing uses it, remove {STORE}"
    );
    io::Error::new(io::ErrorKind::Unsupported, what)
}
