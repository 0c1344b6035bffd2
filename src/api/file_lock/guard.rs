//! A file that has been opened to be locked.

use std::error::Error as _;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::FileLock;
use super::late_file::LateFile;
use super::turnstile::{Terms, cannot_lock};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::descriptor::Descriptor;
use crate::runtime::os::{self, linux};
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
        let mut access = OFlags::RDONLY;
        let is_late = || deadline.is_some_and(|deadline| Moment(os::time_since_boot()) >= deadline);
        for _ in (0_u64..).take_while(|&round| round < LEAST_ROUNDS || !is_late()) {
            match Self::open_and_lock(lock, access, terms, deadline).await {
                Ok(None) => return Ok(None),
                Ok(Some(guard)) if guard.is_at_path() => return Ok(Some(guard)),
                // Its last holder has removed the file, and newcomers lock another.
                Ok(Some(_)) => {}
                // NFS gives an exclusive lock only to a writer.
                Err(error) if access == OFlags::RDONLY && is_for_lack_of_access(&error) => {
                    access = OFlags::RDWR
                }
                Err(error) => return Err(error),
            }
            yield_now().await;
        }
        Ok(None)
    }

    async fn open_and_lock(
        lock: &FileLock,
        access: OFlags,
        terms: &Terms,
        deadline: Option<Moment>,
    ) -> Result<Option<Self>> {
        let guard = Self::open(lock, access)?;
        if let Some(is_taken) = terms.take_at_once(guard.file.as_fd(), true)? {
            return Ok(is_taken.then_some(guard));
        }
        let open = || Self::open(lock, access);
        let late = LateFile::in_place_of(guard, &open);
        let is_taken = terms.wait(late.stand_in(), Some(&late), deadline).await?;
        Ok(late.into_opened().filter(|_| is_taken))
    }

    fn open(lock: &FileLock, access: OFlags) -> Result<Self> {
        let path = lock.path.clone();
        let file = Descriptor::open(|| match &lock.opener {
            Some(opener) => opener(&path),
            None => open_or_make(&path, access),
        });
        let file = file.map_err(|error| cannot_lock(format!("{path:?}"), error))?;
        Ok(Self { file, path })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    fn is_at_path(&self) -> bool {
        let own = linux::identity_of(&*self.file).ok();
        self.path.metadata().is_ok_and(|found| own == Some((found.dev(), found.ino())))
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

fn open_or_make(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let open = |flags| rustix::fs::open(path, flags, Mode::from_raw_mode(0o666));
    // A directory refuses the flag, and so can another user's file in a sticky one.
    match open(flags) {
        Err(Errno::NOENT) => Ok(open(flags | OFlags::CREATE)?.into()),
        opened => Ok(opened?.into()),
    }
}

fn is_for_lack_of_access(error: &Error) -> bool {
    let code = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
    error.kind() == ErrorKind::Io && code == Some(libc::EBADF)
}

/// The descriptor that has the lock. A forked child does not have it.
impl AsRawFd for FileGuard {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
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
