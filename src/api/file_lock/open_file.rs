//! The lock on a file that the caller has opened. It takes Linux to tell what locks such a file has already.

use std::pin::Pin;

use super::{FileAcquire, FileLock, busy, queues_at, turnstile};
use crate::model::error::Result;
use crate::runtime::os::{BorrowedFd, ByteRange};

impl FileLock {
    /// Waits for the lock on a file that is already open, as [`File::lock`](std::fs::File::lock) does. Only Linux has this.
    ///
    /// There is no guard: the lock belongs to the open file, and lasts until that is unlocked, or closed in every
    /// process that has it. If it has the lock already, in either mode, it does not queue for what it can have at
    /// once. As with flock(2), a change from shared to exclusive that has to wait, or fails, gives up the shared lock.
    ///
    /// A request that is cancelled may have locked the file just before. One that has to wait closes other
    /// descriptors of the file, which ends any lock that the process has on it by lockf(3) or `F_SETLK`.
    pub fn lock_open(file: BorrowedFd<'_>) -> FileAcquire<BorrowedFd<'_>> {
        FileAcquire::new(file, None)
    }
}

impl FileAcquire<BorrowedFd<'_>> {
    /// Takes fcntl(2)'s open file description lock on the whole file, in place of flock(2). The two kinds do not
    /// exclude each other. The file must be open for writing, or for a shared lock for reading.
    pub fn fcntl(self) -> Self {
        self.range(0, 0)
    }

    /// Takes the lock of [`fcntl`](Self::fcntl) on `length` bytes from `start`. A length of zero reaches to the end
    /// of the file, however far that grows.
    ///
    /// Each range has its own queue. So requests for the same range are served in order, those that only overlap
    /// exclude each other in no order, and the rest never wait for each other.
    pub fn range(mut self, start: u64, length: u64) -> Self {
        self.kind.range = Some(ByteRange { start, length });
        self
    }

    /// See [`FileLock::queue_at`].
    pub fn queue_at(mut self, address: &str) -> Self {
        self.queues = Some(queues_at(Some(address)));
        self
    }
}

impl<'a> IntoFuture for FileAcquire<BorrowedFd<'a>> {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let file = self.file;
        let terms = self.into_terms();
        Box::pin(async move {
            let deadline = terms.deadline();
            let is_taken = match terms.take_at_once(file, false)? {
                Some(is_taken) => is_taken,
                None => terms.wait(file, None, deadline).await?,
            };
            is_taken.then_some(()).ok_or_else(|| busy(&turnstile::shown(file), &terms))
        })
    }
}
