//! What macOS does in place of Linux's own calls.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::time::ClockId;

use super::{Access, Identity, open_unless_link};

/// On macOS this one counts on during sleep.
pub(crate) const CLOCK_WITH_SUSPEND: ClockId = ClockId::Monotonic;
/// No bit of a mode means that.
pub(crate) const SPARED_BY_CLEANERS: u32 = 0;

pub(crate) fn run_as_own_thread(work: impl FnOnce()) {
    work();
}

/// Of the file at `path`, or of the link.
pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    path.symlink_metadata().map(|file| (file.dev(), file.ino()))
}

pub(crate) fn identity_of(file: &File) -> io::Result<Identity> {
    file.metadata().map(|file| (file.dev(), file.ino()))
}

pub(crate) fn is_regular(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.is_file())
}

#[cfg(target_os = "macos")]
pub(crate) fn network_file_system(directory: &File) -> io::Result<Option<String>> {
    let is_local = rustix::fs::fstatfs(directory)?.f_flags & libc::MNT_LOCAL as u32 != 0;
    Ok((!is_local).then(|| "a volume that is not local".into()))
}

/// A build for Linux is only for tests, and no other system's are known.
#[cfg(not(target_os = "macos"))]
pub(crate) fn network_file_system(_directory: &File) -> io::Result<Option<String>> {
    if cfg!(target_os = "linux") { Ok(None) } else { Ok(Some("it may be one, for all that is known".into())) }
}

/// Makes a beacon of a new file. It stays lit until every copy of the open file has been closed.
pub(crate) fn light(beacon: &File) -> io::Result<()> {
    Ok(beacon.try_lock()?)
}

/// Fails as `NotFound` if there is no such beacon.
pub(crate) fn is_lit(path: &Path) -> io::Result<bool> {
    match open_unless_link(path, Access::Read)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
