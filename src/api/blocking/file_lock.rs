//! The blocking file lock.

use std::path::Path;
use std::time::Duration;

use super::block_on;
#[cfg(not(portable))]
use crate::runtime::os::BorrowedFd;

/// flock(2), in order of arrival. See [`crate::FileLock`].
///
/// ```
/// # let directory = tempfile::tempdir().unwrap();
/// let lock = fairlock::blocking::FileLock::new(directory.path().join("cache.lock"));
/// let readers = [lock.lock().shared().wait()?, lock.lock().shared().wait()?];
/// # Ok::<(), fairlock::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileLock(crate::FileLock);

impl FileLock {
    /// The lock on the file at `path`. Nothing is opened yet.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(crate::FileLock::new(path))
    }

    /// Queues at this address. See [`crate::FileLock::queue_at`].
    pub fn queue_at(self, address: &str) -> Self {
        Self(self.0.queue_at(address))
    }

    /// The file's path, made absolute.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A request for the lock, which gives a [`FileGuard`](crate::FileGuard).
    pub fn lock(&self) -> FileAcquire<&crate::FileLock> {
        FileAcquire(self.0.lock())
    }

    /// A request that does not wait. See [`crate::FileLock::try_lock`].
    pub fn try_lock(&self) -> FileAcquire<&crate::FileLock> {
        FileAcquire(self.0.try_lock())
    }

    /// A request for the lock on a file that is already open. See [`crate::FileLock::lock_open`].
    #[cfg(not(portable))]
    pub fn lock_open(file: BorrowedFd<'_>) -> FileAcquire<BorrowedFd<'_>> {
        FileAcquire(crate::FileLock::lock_open(file))
    }
}

/// A request for a file's lock: set its options, then [`wait`](Self::wait). See [`crate::FileAcquire`].
#[derive(Debug)]
#[must_use = "a request does nothing until `wait` is called"]
pub struct FileAcquire<F>(crate::FileAcquire<F>);

impl<F> FileAcquire<F> {
    /// Asks for a shared lock, which goes with other shared ones.
    pub fn shared(self) -> Self {
        Self(self.0.shared())
    }

    /// Gives up after `timeout`; zero means *try*.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(self.0.timeout(timeout))
    }
}

impl FileAcquire<&crate::FileLock> {
    /// Blocks until the file is locked.
    pub fn wait(self) -> crate::Result<crate::FileGuard> {
        block_on(self.0)
    }
}

#[cfg(not(portable))]
impl FileAcquire<BorrowedFd<'_>> {
    /// Takes fcntl(2)'s lock in place of flock(2). See [`crate::FileAcquire::fcntl`].
    pub fn fcntl(self) -> Self {
        Self(self.0.fcntl())
    }

    /// Takes fcntl(2)'s lock on a part of the file. See [`crate::FileAcquire::range`].
    pub fn range(self, start: u64, length: u64) -> Self {
        Self(self.0.range(start, length))
    }

    /// Queues at this address. See [`crate::FileLock::queue_at`].
    pub fn queue_at(self, address: &str) -> Self {
        Self(self.0.queue_at(address))
    }

    /// Blocks until the file is locked.
    pub fn wait(self) -> crate::Result<()> {
        block_on(self.0)
    }
}
