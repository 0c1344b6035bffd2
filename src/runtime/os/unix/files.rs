//! Opening, reading, writing and locking a file.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
pub(crate) use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, pread, pwrite, retry_on_intr};
use rustix::process::{Resource, getrlimit};

use crate::runtime::os::{Access, Identity, was_taken};

/// Writes all or nothing of `bytes` under a limit on file size, where the system would kill the process.
pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| offset + bytes.len() as u64 > limit) {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let written = retry_on_intr(|| pwrite(file, bytes, offset))?;
    file.write_all_at(&bytes[written..], offset + written as u64)
}

/// A plain system call, without the C library's work for cancelling a thread.
pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    Ok(pread(file, bytes, offset)?)
}

/// To open a named pipe would otherwise wait for its other end.
pub(crate) fn open_at_once(path: &Path, access: Access) -> io::Result<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    OpenOptions::new().read(true).write(access == Access::ReadAndWrite).custom_flags(flags).open(path)
}

pub(crate) fn open_unless_link(path: &Path, access: Access) -> io::Result<File> {
    let flags = flags_for(access) | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Opens a file or directory in order to lock it. A file that is missing is made.
pub(crate) fn open_to_lock(path: &Path, access: Access) -> io::Result<File> {
    let flags = flags_for(access) | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let open = |flags| rustix::fs::open(path, flags, Mode::from_raw_mode(0o666));
    // A directory refuses the flag, and so can another user's file in a sticky one.
    match open(flags) {
        Err(Errno::NOENT) => Ok(open(flags | OFlags::CREATE)?.into()),
        opened => Ok(opened?.into()),
    }
}

pub(super) fn flags_for(access: Access) -> OFlags {
    if access == Access::Read { OFlags::RDONLY } else { OFlags::RDWR }
}

/// Whether a lock was refused because the file is not open for writing.
pub(crate) fn is_for_lack_of_access(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EBADF)
}

/// Takes an exclusive lock that leaves others free to read and write the file. Returns false if another has one.
pub(crate) fn try_lock_aside(file: &File) -> io::Result<bool> {
    was_taken(file.try_lock())
}

pub(crate) fn unlock_aside(file: &File) {
    let _ = file.unlock();
}

pub(crate) fn flush_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Of the file that `path` leads to, through any links.
pub(crate) fn identity_behind(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}

/// Of a pipe that has been `found` at `_path`. It is not opened.
pub(crate) fn identity_of_pipe(_path: &Path, found: &Metadata) -> Identity {
    (found.dev(), found.ino())
}

pub(crate) fn has_a_name(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.nlink() > 0)
}

/// It differs after a change of the file, unless that has come within the same tick of the clock.
pub(crate) fn stamp(file: &Metadata) -> (i64, i64, u64) {
    (file.ctime(), file.ctime_nsec(), file.size())
}

#[cfg(feature = "postgres")]
pub(crate) fn is_open_to_others(file: &Metadata) -> bool {
    file.mode() & 0o077 != 0
}
