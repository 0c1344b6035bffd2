//! flock(2), in order of arrival.

mod guard;
mod late_file;
#[cfg(not(portable))]
mod open_file;
mod stuck;
mod turnstile;

use std::fs::File;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub use guard::FileGuard;
use turnstile::{Queues, Terms};

use crate::backend::{Address, url_file};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::os::LockKind;

/// The kernel's flock(2) on a file or directory, with a queue before it.
///
/// Exclusion is the kernel's, so it holds against every program that locks the file. Those who share a queue, as
/// `fairlock flock` does too, are served in order of arrival, and readers cannot starve a writer. The queue is in
/// the directory that `FAIRLOCK_URL` or else `/etc/fairlock/url` names, and otherwise in this user's default one; if
/// that cannot be used, the file is locked without it. A lock that is free and has no waiters costs a few system calls
/// and no thread.
///
/// Each request opens the file anew, and makes it if it is missing, so threads and tasks that share a `FileLock`
/// exclude each other. It is not reentrant. If a holder removes the file as it leaves, waiters move to the new one.
/// It works after `fork`, but a child has no share in its parent's holds.
///
/// On Windows the lock is that of [`File::lock`], and is for a file alone. While it is held, the file cannot be removed,
/// or read through another handle.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// # let directory = tempfile::tempdir().unwrap();
/// let lock = fairlock::FileLock::new(directory.path().join("model.bin.lock"));
/// let guard = lock.lock().timeout(Duration::from_secs(60)).await?;
/// assert_eq!(lock.try_lock().shared().await.unwrap_err().kind(), fairlock::ErrorKind::Busy);
/// guard.release();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FileLock {
    path: Arc<Path>,
    queues: Queues,
    opener: Option<Arc<Opener>>,
}

type Opener = dyn Fn(&Path) -> io::Result<File> + Send + Sync + RefUnwindSafe;

impl FileLock {
    /// The lock on the file at `path`. Nothing is opened yet.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // So that it stays the same file when the working directory changes.
        let path = std::path::absolute(path).map_or_else(|_| path.into(), Arc::from);
        Self { path, queues: queues_at(None).sharing_a_client(), opener: None }
    }

    /// Queues at this [address](crate#addresses), in place of `FAIRLOCK_URL`. Only a directory's has any effect.
    pub fn queue_at(self, address: &str) -> Self {
        Self { queues: queues_at(Some(address)).sharing_a_client(), ..self }
    }

    /// Opens the file with `open`, to set its permissions or refuse a link, say. By default it is opened for reading,
    /// and made if it is missing.
    ///
    /// A request may call `open` several times, and each call must open the file anew. On Windows, leave
    /// `FILE_SHARE_DELETE` out of its share mode if Python's filelock uses the file too: that removes it once it has let go.
    pub fn open_with(
        self,
        open: impl Fn(&Path) -> io::Result<File> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { opener: Some(Arc::new(open)), ..self }
    }

    /// The file's path, made absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for the lock: exclusive, unless the request is made [`shared`](FileAcquire::shared).
    pub fn lock(&self) -> FileAcquire<&Self> {
        FileAcquire::new(self, Some(self.queues.clone()))
    }

    /// Takes the lock if no holder or waiter is in the way, and otherwise fails as [`Busy`](ErrorKind::Busy).
    pub fn try_lock(&self) -> FileAcquire<&Self> {
        self.lock().timeout(Duration::ZERO)
    }
}

impl fmt::Debug for FileLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileLock")
            .field("path", &self.path)
            .field("queues", &self.queues)
            .finish_non_exhaustive()
    }
}

fn queues_at(address: Option<&str>) -> Queues {
    let address = address.map(String::from).or_else(|| std::env::var("FAIRLOCK_URL").ok());
    let address = match address {
        Some(address) => Address::parse(&address).map(Some),
        None => url_file::directory(),
    };
    let warn = |cause: &Error| tracing::warn!(%cause, "queueing in the default directory: {cause}");
    Queues::at(address.inspect_err(warn).ok().flatten())
}

/// A request for a [`FileLock`], or for the lock on an open file: set its options, then await it.
///
/// # Cancel safety
///
/// Dropping the future gives up the place in the queue, and the wait in the kernel. On Linux that wait can be ended
/// only by a signal, so it sends `SIGURG` to a thread of the library's. If the program has no handler for that, it gets one
/// that does nothing, which is the default too. If it has, that is called.
#[derive(Debug)]
#[must_use = "a request does nothing until it is awaited"]
pub struct FileAcquire<F> {
    file: F,
    kind: LockKind,
    timeout: Option<Duration>,
    /// The default is looked up only if no address is given, since it may be bad.
    queues: Option<Queues>,
}

impl<F> FileAcquire<F> {
    fn new(file: F, queues: Option<Queues>) -> Self {
        Self { file, kind: LockKind { is_shared: false, range: None }, timeout: None, queues }
    }

    fn into_terms(self) -> Terms {
        Terms {
            kind: self.kind,
            timeout: self.timeout,
            queues: self.queues.unwrap_or_else(|| queues_at(None)),
        }
    }

    /// Asks for a shared lock, which goes with other shared ones.
    pub fn shared(mut self) -> Self {
        self.kind.is_shared = true;
        self
    }

    /// Fails as [`Busy`](ErrorKind::Busy) after `timeout`. Zero means *try*.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl IntoFuture for FileAcquire<&FileLock> {
    type Output = Result<FileGuard>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let lock = self.file.clone();
        let terms = self.into_terms();
        Box::pin(async move {
            FileGuard::take(&lock, &terms).await?.ok_or_else(|| busy(&format!("{:?}", lock.path), &terms))
        })
    }
}

fn busy(file: &str, terms: &Terms) -> Error {
    let message = match terms.timeout.filter(|timeout| !timeout.is_zero()) {
        Some(timeout) => format!("timed out after {timeout:?} waiting for the lock on {file}"),
        None => format!("the lock on {file} is held, or others wait for it"),
    };
    Error::new(ErrorKind::Busy, message)
}
