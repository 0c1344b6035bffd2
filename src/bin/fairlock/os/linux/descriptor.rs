//! The open file that `fairlock flock` locks: one that it opens, or one that the caller names by number.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::{Errno, FdFlags};

pub enum Descriptor {
    Opened(OwnedFd),
    Inherited(BorrowedFd<'static>),
}

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
    ReadAndWrite,
}

/// The bytes of a lock of fcntl(2).
#[derive(Clone, Copy)]
pub struct ByteRange {
    pub start: u64,
    /// Zero means that there is no end.
    pub length: u64,
}

impl Descriptor {
    /// Opens a directory, or a file that is made if it is missing. A command will inherit it.
    pub fn open(path: &OsStr, access: Access) -> io::Result<Self> {
        let access = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::WRONLY,
            Access::ReadAndWrite => OFlags::RDWR,
        };
        let open = |flags| rustix::fs::open(path, flags | OFlags::NOCTTY, Mode::from_raw_mode(0o666));
        let opened = match open(access | OFlags::CREATE) {
            Err(Errno::ISDIR) => open(OFlags::RDONLY),
            opened => opened,
        };
        Ok(Self::Opened(opened?))
    }

    pub fn inherited(number: i32) -> Option<Self> {
        // SAFETY: the descriptor is open, and since we did not open it, nothing of ours closes it.
        unsafe {
            (libc::fcntl(number, libc::F_GETFD) != -1)
                .then(|| Self::Inherited(BorrowedFd::borrow_raw(number)))
        }
    }

    /// What the library locks.
    pub fn handle(&self) -> BorrowedFd<'_> {
        match self {
            Self::Opened(file) => file.as_fd(),
            Self::Inherited(file) => *file,
        }
    }

    pub fn keep_from_commands(&self) -> io::Result<()> {
        Ok(rustix::io::fcntl_setfd(self.handle(), FdFlags::CLOEXEC)?)
    }

    /// Gives up the lock of fcntl(2) on `range`, or without one, that of flock(2).
    pub fn unlock(&self, range: Option<ByteRange>) -> io::Result<()> {
        let Some(range) = range else {
            return Ok(rustix::fs::flock(self.handle(), FlockOperation::Unlock)?);
        };
        let l_type = libc::F_UNLCK as libc::c_short;
        let l_start = range.start.try_into().map_err(|_| Errno::OVERFLOW)?;
        let l_len = range.length.try_into().map_err(|_| Errno::OVERFLOW)?;
        // SAFETY: a `flock` is plain integers, where zeros count from the start of the file, and it outlives the call.
        let result = unsafe {
            let lock = libc::flock { l_type, l_start, l_len, ..std::mem::zeroed() };
            libc::fcntl(self.handle().as_raw_fd(), libc::F_OFD_SETLK, &lock)
        };
        if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
