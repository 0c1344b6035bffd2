//! Looking at files at little cost, and making one that has no name yet.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags, linkat, makedev, statat, statx};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::runtime::os::Identity;

/// `systemd-tmpfiles` spares a file with this bit in its mode.
pub(crate) const SPARED_BY_CLEANERS: u32 = libc::S_ISVTX;

/// Spares the journal a record for each read of a file that keeps changing. Only the file's owner may.
pub(crate) fn skip_access_times(file: &File) {
    let _ = rustix::fs::fcntl_setfl(file, OFlags::NOATIME | OFlags::NONBLOCK);
}

/// The device and inode of the file at `path`, or of the link.
pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    Ok(look(CWD, path, AtFlags::SYMLINK_NOFOLLOW)?.0)
}

pub(crate) fn identity_of(file: &File) -> io::Result<Identity> {
    identity_of_lockable(file.as_fd())
}

pub(crate) fn identity_of_lockable(file: BorrowedFd<'_>) -> io::Result<Identity> {
    Ok(look(file, c"", AtFlags::EMPTY_PATH)?.0)
}

pub(crate) fn is_regular(file: &File) -> io::Result<bool> {
    Ok(type_of(file)?.is_file())
}

pub(super) fn type_of(file: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(look(file, c"", AtFlags::EMPTY_PATH)?.1))
}

/// A file's identity and mode. Once its times have been asked for, Linux gives its next write a journal record.
fn look(directory: impl AsFd, path: impl Arg + Copy, flags: AtFlags) -> io::Result<(Identity, u32)> {
    match statx(&directory, path, flags, StatxFlags::INO | StatxFlags::TYPE) {
        Ok(found) => {
            Ok(((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino), found.stx_mode.into()))
        }
        Err(Errno::NOENT) => Err(Errno::NOENT.into()),
        Err(_) => {
            Ok(statat(directory, path, flags).map(|found| ((found.st_dev, found.st_ino), found.st_mode))?)
        }
    }
}

/// A file in `directory` that has no name yet, and so goes with the process.
pub(crate) fn create_unnamed(directory: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(directory, flags, Mode::from_raw_mode(0o666))?.into())
}

/// Names a file from [`create_unnamed`], unless the name is taken.
pub(crate) fn link_unnamed(file: &File, path: &Path) -> io::Result<()> {
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}
