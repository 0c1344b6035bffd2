//! A file that has been opened to be locked.

use std::error::Error as _;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::FileLock;
use super::late_file::LateFile;
use super::turnstile::{Terms, cannot_lock};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::os::{self, Access, Descriptor, Lockable};
use crate::runtime::{Moment, yield_now};

/// How many files even a `try` goes through, if each is removed as it is locked.
const LEAST_ROUNDS: u64 = 8;

/// A [`FileLock`](crate::FileLock) that is held. Dropping it releases the lock at once, and leaves the file.
#[must_use = "dropping a guard releases the lock"]
pub struct FileGuard {
    file: Descriptor,
    path: Arc<Path>,
}

impl FileGuard {
    /// Returns `None` if the time ran out.
    pub(super) async fn take(lock: &FileLock, terms: &Terms) -> Result<Option<Self>> {
        let deadline = terms.deadline();
        let mut access = Access::Read;
        let is_late = || deadline.is_some_and(|deadline| Moment(os::time_since_boot()) >= deadline);
        for _ in (0_u64..).take_while(|&round| round < LEAST_ROUNDS || !is_late()) {
            match Self::open_and_lock(lock, access, terms, deadline).await {
                Ok(None) => return Ok(None),
                Ok(Some(guard)) if guard.is_at_path() => return Ok(Some(guard)),
                // Its last holder has removed the file, and newcomers lock another.
                Ok(Some(_)) => {}
                // NFS gives an exclusive lock only to a writer.
                Err(error) if access == Access::Read && is_for_lack_of_access(&error) => {
                    access = Access::ReadAndWrite
                }
                Err(error) => return Err(error),
            }
            yield_now().await;
        }
        Ok(None)
    }

    async fn open_and_lock(
        lock: &FileLock,
        access: Access,
        terms: &Terms,
        deadline: Option<Moment>,
    ) -> Result<Option<Self>> {
        let guard = Self::open(lock, access)?;
        if let Some(is_taken) = terms.take_at_once(guard.lockable(), true)? {
            return Ok(is_taken.then_some(guard));
        }
        let open = || Self::open(lock, access);
        let late = LateFile::in_place_of(guard, &open);
        let is_taken = terms.wait(late.stand_in(), Some(&late), deadline).await?;
        Ok(late.into_opened().filter(|_| is_taken))
    }

    fn open(lock: &FileLock, access: Access) -> Result<Self> {
        let path = lock.path.clone();
        let file = Descriptor::open(|| match &lock.opener {
            Some(opener) => opener(&path),
            None => os::open_to_lock(&path, access),
        });
        let file = file.map_err(|error| cannot_lock(format!("{path:?}"), error))?;
        Ok(Self { file, path })
    }

    pub(super) fn lockable(&self) -> Lockable<'_> {
        os::lockable(&self.file, &self.path)
    }

    fn is_at_path(&self) -> bool {
        let own = os::identity_of(&self.file).ok();
        os::identity_behind(&self.path).is_ok_and(|found| own == Some(found))
    }

    /// The path that was locked.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the lock no longer keeps others out: the path has ceased to lead to the file, or this is a forked
    /// child, which has no share in the hold.
    pub fn is_lost(&self) -> bool {
        self.file.is_inherited() || !self.is_at_path()
    }

    /// Releases the lock, as dropping does. It never blocks.
    pub fn release(self) {}
}

fn is_for_lack_of_access(error: &Error) -> bool {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    error.kind() == ErrorKind::Io && cause.is_some_and(os::is_for_lack_of_access)
}

/// The descriptor that has the lock. A forked child does not have it.
#[cfg(unix)]
impl os::AsRawFd for FileGuard {
    fn as_raw_fd(&self) -> os::RawFd {
        os::AsRawFd::as_raw_fd(&self.file)
    }
}

impl Drop for FileGuard {
    fn drop(&mut self) {
        if !self.file.is_inherited() {
            // Closing would not do: a child that is being spawned has the descriptor until it execs.
            let _ = self.file.unlock();
        }
    }
}

impl fmt::Debug for FileGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileGuard").field(&self.path).finish()
    }
}
