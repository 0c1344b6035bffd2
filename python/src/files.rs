//! The two locks that are the kernel's, on a file.

use std::error::Error as _;
use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fairlock::FenceGate;
use pyo3::prelude::*;

use crate::call::Call;
use crate::{duration, lock, raise};

#[pyclass(frozen)]
pub struct FileLock(fairlock::FileLock);

/// A guard whose release is to drop it.
#[pyclass(frozen)]
pub struct FileGuard {
    guard: Mutex<Option<Box<dyn Send>>>,
    /// Of a `FileLock`'s file.
    #[pyo3(get)]
    descriptor: Option<RawFd>,
}

impl FileGuard {
    fn new(guard: impl Send + 'static, descriptor: Option<RawFd>) -> Self {
        Self { guard: Mutex::new(Some(Box::new(guard))), descriptor }
    }
}

#[pymethods]
impl FileGuard {
    fn release(&self, _outcome: &str) {
        lock(&self.guard).take();
    }

    /// The kernel never takes a lock away.
    fn loss(&self) {}
}

#[pymethods]
impl FileLock {
    #[new]
    fn new(path: PathBuf, mode: Option<u32>) -> Self {
        Self(fairlock::FileLock::new(path).open_with(move |path| open(path, mode)))
    }

    fn acquire(&self, timeout: Option<f64>) -> PyResult<Call> {
        let mut request = self.0.lock();
        if let Some(timeout) = duration("timeout", timeout)? {
            request = request.timeout(timeout);
        }
        let taking = request.into_future();
        let path = self.0.path().to_owned();
        let take = async move {
            let guard = taking.await?;
            let descriptor = guard.as_raw_fd();
            Ok(FileGuard::new(guard, Some(descriptor)))
        };
        Ok(Call::raising(take, move |error| raise_for_file(error, path)))
    }
}

/// What filelock would refuse is refused here: a link, a directory, and a file that we may not write.
fn open(path: &Path, mode: Option<u32>) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
    loop {
        match options.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => return opened,
        }
        let file = match options.clone().create_new(true).mode(mode.unwrap_or(0o666)).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            made => made?,
        };
        if let Some(mode) = mode {
            // This undoes the umask. Some file systems have no modes.
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
        return Ok(file);
    }
}

fn raise_for_file(error: fairlock::Error, path: PathBuf) -> PyErr {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    let Some(code) = cause.and_then(io::Error::raw_os_error) else { return raise(error) };
    crate::made_by("file_error", (code, path.into_os_string()))
}

#[pyfunction]
pub fn admit(path: PathBuf, fence: u64) -> Call {
    Call::new(async move { FenceGate::new(path).admit(fence).await.map(|guard| FileGuard::new(guard, None)) })
}

#[pyfunction]
pub fn mark(path: PathBuf) -> Call {
    Call::new(async move { FenceGate::new(path).mark().await })
}
