//! The resource's side of fencing: a high-water mark in a file.
//!
//! The mark never falls, and is on disk before anyone is admitted. The file appears whole and is then only
//! rewritten in place, under its `flock`, so any other content is damage.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime;
use crate::runtime::os::{self, Access};
use crate::store::checked_line::{self, Flaw};

const VERSION: u32 = 1;
const KIND: &str = "fairlock-gate";
/// The body of a gate that has admitted nobody, as wide as a mark.
const NO_MARK: &str = "--------------------";
/// A blocking `flock` cannot be cancelled, so a locked gate is tried again, at least this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Refuses the writes of a holder that has lost its lock without knowing it yet.
///
/// The gate keeps the highest [fence](crate::Guard::fence) that it has admitted in a file, and refuses any
/// lower one. It stays locked while an admitted write runs, so that write cannot land after a later
/// holder's. Use one gate for each lock, or for each slot, on the machine that has the resource.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// # let directory = tempfile::tempdir().unwrap();
/// let gate = fairlock::FenceGate::new(directory.path().join("ledger.gate"));
/// let admission = gate.admit(8).await?;
/// // Write to the resource here.
/// drop(admission);
/// assert_eq!(gate.admit(7).await.unwrap_err().kind(), fairlock::ErrorKind::Stale);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FenceGate {
    path: Arc<Path>,
}

/// Leave to write. Its [`FenceGate`] admits nobody else until this is dropped.
///
/// Except on Windows, the lock belongs to the descriptor that `AsFd` gives. A child that inherits it keeps the gate locked
/// if this process dies. Dropping the admission unlocks the gate whoever else has the descriptor, and
/// dropping it in a forked child does not.
#[derive(Debug)]
#[must_use = "the gate is unlocked as soon as the admission is dropped"]
pub struct Admission {
    file: File,
    pid: u32,
}

impl FenceGate {
    /// The gate in this file, which the first admission creates. Links to one file are one gate.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into().into() }
    }

    /// Waits until no other admission is in force, then raises the mark to `fence` on disk.
    ///
    /// A fence below the mark fails as [`Stale`](ErrorKind::Stale); an equal one is admitted. A file that
    /// is damaged or is no gate fails as [`Io`](ErrorKind::Io), and is left as it is.
    ///
    /// # Cancel safety
    ///
    /// Cancelling leaves the gate unlocked. The mark may have been raised.
    pub async fn admit(&self, fence: u64) -> Result<Admission> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(admission) = self.off_thread(move |gate| gate.try_admit(fence)).await? {
                return Ok(admission);
            }
            runtime::background()?.sleep(pause).await?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// The highest fence admitted so far. This does not wait for an admission to end.
    pub async fn mark(&self) -> Result<Option<u64>> {
        self.off_thread(|gate| {
            let Some(file) = gate.open(Access::Read)? else { return Ok(None) };
            // A read that races with a write can see part of each; damage is still there after a pause.
            gate.read(&file).or_else(|_| {
                if !os::try_lock_aside(&file).unwrap_or(false) {
                    std::thread::sleep(LONGEST_PAUSE);
                }
                gate.read(&file)
            })
        })
        .await
    }

    /// A flush can take seconds, which neither the caller's executor nor the heartbeats can spare.
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gate = self.clone();
        runtime::off_thread(move || work(&gate)).await?
    }

    fn try_admit(&self, fence: u64) -> Result<Option<Admission>> {
        let file = match self.open(Access::ReadAndWrite)? {
            Some(file) => file,
            None => {
                let created = checked_line::create(
                    &self.target(),
                    &checked_line::encode(KIND, VERSION, NO_MARK),
                    File::sync_all,
                );
                created.map_err(|error| self.failed(error))?;
                self.open(Access::ReadAndWrite)?.ok_or_else(|| self.failed(io::ErrorKind::NotFound.into()))?
            }
        };
        if !os::try_lock_aside(&file).map_err(|error| self.failed(error))? {
            return Ok(None);
        }
        let admission = Admission { file, pid: std::process::id() };
        if os::identity_of(&admission.file).ok() != os::identity_behind(&self.path).ok() {
            // The file was replaced before we locked it.
            return Ok(None);
        }
        let mark = self.read(&admission.file)?;
        if let Some(mark) = mark.filter(|&mark| mark > fence) {
            let message = format!("the fence {fence} is stale: the gate {:?} has admitted {mark}", self.path);
            return Err(Error::new(ErrorKind::Stale, message));
        }
        self.raise(&admission.file, mark, fence).map_err(|error| self.failed(error))?;
        Ok(Some(admission))
    }

    /// Each step is flushed by whoever relies on it: whoever took it may have been killed before that.
    fn raise(&self, file: &File, mark: Option<u64>, fence: u64) -> io::Result<()> {
        if mark.is_none() {
            os::flush_directory(checked_line::directory_of(&self.target()))?;
        }
        os::write_at(file, checked_line::encode(KIND, VERSION, format_args!("{fence:020}")).as_bytes(), 0)?;
        file.sync_data()
    }

    fn open(&self, access: Access) -> Result<Option<File>> {
        match os::open_at_once(&self.path, access) {
            Ok(file) if file.metadata().is_ok_and(|file| file.is_file()) => Ok(Some(file)),
            Ok(_) => Err(self.unusable("is not a regular file; give the path of a gate, or a new one")),
            Err(_) if self.path.as_os_str().is_empty() => {
                Err(Error::invalid("the path of the gate is empty; give a file's"))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    /// Where the path leads, even if no file is there yet.
    fn target(&self) -> PathBuf {
        let follow =
            |path: &PathBuf| fs::read_link(path).ok().map(|to| checked_line::directory_of(path).join(to));
        std::iter::successors(Some(self.path.to_path_buf()), follow).take(64).last().unwrap_or_default()
    }

    fn read(&self, file: &File) -> Result<Option<u64>> {
        let bytes = checked_line::read(file).map_err(|error| self.failed(error))?;
        let mark = checked_line::decode(KIND, VERSION, &bytes).and_then(|(_, body)| match body {
            NO_MARK => Ok(None),
            _ if body.len() == NO_MARK.len() => body.parse().map(Some).map_err(|_| Flaw::Damaged),
            _ => Err(Flaw::Damaged),
        });
        mark.map_err(|flaw| match flaw {
            Flaw::Damaged => self.unusable(
                "is damaged or is not a gate; check the path, or remove the file once no earlier holder can \
                 still write",
            ),
            Flaw::Later(version) => self.unusable(&format!("has format version {version}; upgrade fairlock")),
        })
    }

    fn unusable(&self, why: &str) -> Error {
        Error::new(ErrorKind::Io, format!("the gate file {:?} {why}", self.path))
    }

    fn failed(&self, error: io::Error) -> Error {
        use io::ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let (kind, remedy) = match error.kind() {
            PermissionDenied | ReadOnlyFilesystem => {
                (ErrorKind::Denied, "use a file that this user can write")
            }
            NotFound => (ErrorKind::Io, "create its directory first"),
            StorageFull | QuotaExceeded => (ErrorKind::Io, "free some space"),
            _ => (ErrorKind::Io, "check the path and the disk"),
        };
        Error::new(kind, format!("cannot use the gate file {:?}: {error}; {remedy}", self.path))
            .with_source(error)
    }
}

#[cfg(unix)]
impl os::AsFd for Admission {
    fn as_fd(&self) -> os::BorrowedFd<'_> {
        os::AsFd::as_fd(&self.file)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the descriptor.
        if self.pid == std::process::id() {
            os::unlock_aside(&self.file);
        }
    }
}
