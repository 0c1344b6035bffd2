//! What macOS does in place of Linux's own calls.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::time::ClockId;

use super::{Access, Identity, open_unless_link, was_taken};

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
pub(crate) fn unsafe_file_system(directory: &File) -> io::Result<Option<String>> {
    let found = rustix::fs::fstatfs(directory)?;
    let kind =
        String::from_iter(found.f_fstypename.iter().take_while(|&&c| c != 0).map(|&c| c as u8 as char));
    Ok((!["apfs", "hfs"].contains(&&*kind)).then(|| format!("a volume that is not APFS or HFS+ ({kind})")))
}

/// A build for Linux is only for tests.
#[cfg(not(target_os = "macos"))]
pub(crate) fn unsafe_file_system(_directory: &File) -> io::Result<Option<String>> {
    Ok((!cfg!(target_os = "linux")).then(|| "a system that fairlock does not know".into()))
}

/// Makes a beacon of a new file. It stays lit until every copy of the open file has been closed.
pub(crate) fn light(beacon: &File) -> io::Result<()> {
    Ok(beacon.try_lock()?)
}

/// Fails as `NotFound` if there is no such beacon.
pub(crate) fn is_lit(path: &Path) -> io::Result<bool> {
    Ok(!was_taken(open_unless_link(path, Access::Read)?.try_lock_shared())?)
}
