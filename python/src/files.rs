//! The two locks that are the kernel's, on a file.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use fairlock::FenceGate;
use pyo3::prelude::*;

use crate::call::Call;
use crate::{duration, lock, os, raise};

#[pyclass(frozen)]
pub struct FileLock(fairlock::FileLock);

/// A guard whose release is to drop it.
#[pyclass(frozen)]
pub struct FileGuard {
    guard: Mutex<Option<Box<dyn Send>>>,
    /// Of a `FileLock`'s file, except on Windows.
    #[pyo3(get)]
    descriptor: Option<i32>,
}

impl FileGuard {
    fn new(guard: impl Send + 'static, descriptor: Option<i32>) -> Self {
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
        Self(os::file_lock(path, mode))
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
            let descriptor = os::descriptor_of(&guard);
            Ok(FileGuard::new(guard, descriptor))
        };
        Ok(Call::raising(take, move |error| raise_for_file(error, path)))
    }
}

fn raise_for_file(error: fairlock::Error, path: PathBuf) -> PyErr {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    let Some(code) = cause.and_then(io::Error::raw_os_error) else { return raise(error) };
    crate::made_by("system_error", (code, path.into_os_string()))
}

#[pyfunction]
pub fn admit(path: PathBuf, fence: u64) -> Call {
    Call::new(async move { FenceGate::new(path).admit(fence).await.map(|guard| FileGuard::new(guard, None)) })
}

#[pyfunction]
pub fn mark(path: PathBuf) -> Call {
    Call::new(async move { FenceGate::new(path).mark().await })
}
