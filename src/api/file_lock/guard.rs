//! A file that has been opened to be locked.

use std::error::Error as _;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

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
    pub(super) async fn take(path: &Arc<Path>, terms: &Terms) -> Result<Option<Self>> {
        let (deadline, mut access) = (terms.deadline(), OFlags::RDONLY);
        let is_late = || deadline.is_some_and(|deadline| Moment(os::time_since_boot()) >= deadline);
        for _ in (0_u64..).take_while(|&round| round < LEAST_ROUNDS || !is_late()) {
            let guard = Self::open(path, access).map_err(|error| cannot_lock(format!("{path:?}"), error))?;
            match terms.take(guard.file.as_fd(), true, deadline).await {
                Ok(false) => return Ok(None),
                Ok(true) if guard.is_at_path() => return Ok(Some(guard)),
                // Its last holder has removed the file, and newcomers lock another.
                Ok(true) => {}
                // NFS gives an exclusive lock only to a writer.
                Err(error) if access == OFlags::RDONLY && is_for_lack_of_access(&error) => {
                    access = OFlags::RDWR
                }
                Err(error) => return Err(error),
            }
            drop(guard);
            yield_now().await;
        }
        Ok(None)
    }

    fn open(path: &Arc<Path>, access: OFlags) -> io::Result<Self> {
        let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let open = |flags| rustix::fs::open(&**path, flags, Mode::from_raw_mode(0o666));
        // A directory refuses the flag, and so can another user's file in a sticky one.
        let file = Descriptor::open(|| match open(flags) {
            Err(Errno::NOENT) => Ok(open(flags | OFlags::CREATE)?.into()),
            opened => Ok(opened?.into()),
        });
        Ok(Self { file: file?, path: path.clone() })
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

fn is_for_lack_of_access(error: &Error) -> bool {
    let code = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
    error.kind() == ErrorKind::Io && code == Some(libc::EBADF)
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
