//! The library's calls into the operating system, under names that are the same on each.
//!
//! | System | Modules |
//! |---|---|
//! | Linux | `unix`, `linux` |
//! | macOS, and Linux with the feature `portable`, where that code is tested | `unix`, `posix`, `portable` |
//! | Windows | `windows`, `portable` |

#[cfg(not(portable))]
pub(crate) mod linux;
#[cfg(portable)]
mod portable;
#[cfg(all(portable, unix))]
mod posix;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::fs::{File, TryLockError};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};

#[cfg(not(portable))]
pub(crate) use self::linux::neutral::*;
#[cfg(portable)]
pub(crate) use self::portable::*;
#[cfg(all(portable, unix))]
pub(crate) use self::posix::*;
#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

/// Tells an open file from every other.
pub(crate) type Identity = (u64, u64);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    ReadAndWrite,
}

/// The whole file, or its first `most` bytes, in one read.
pub(crate) fn read_up_to(file: &File, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().min(most) as usize];
    let length = read_at(file, &mut bytes, 0)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// What came of a try for a file's lock. False means that another's is in the way.
fn was_taken(tried: Result<(), TryLockError>) -> io::Result<bool> {
    match tried {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// One of a process's limits.
#[derive(PartialEq)]
pub(crate) enum Limit {
    #[cfg_attr(windows, expect(dead_code))]
    FileSize,
    Memory,
    OpenFiles,
}

/// Of a lock on a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LockKind {
    pub(crate) is_shared: bool,
    /// With this it is an open file description lock of fcntl(2), in place of flock(2). Neither kind sees the other.
    pub(crate) range: Option<ByteRange>,
}

impl LockKind {
    pub(crate) fn is_fcntl(self) -> bool {
        self.range.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ByteRange {
    pub(crate) start: u64,
    /// Zero means that there is no end.
    pub(crate) length: u64,
}

/// The lock that an open file has.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(portable, expect(dead_code))]
pub(crate) enum Held {
    No,
    Shared,
    Exclusive,
    Unknown,
}

/// A global that a forked child starts afresh, without touching the parent's copy: a lock inside that one
/// may be held by a thread that the child does not have.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        let pid = pid();
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from `Box::leak` below, and is never freed.
            if let Some((owner, value)) = unsafe { current.as_ref() }
                && *owner == pid
            {
                return value;
            }
            let fresh = Box::leak(Box::new((pid, T::default())));
            let _ = self.0.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
