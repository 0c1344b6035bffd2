//! The two locks that are the kernel's, on a file.

use std::path::PathBuf;
use std::sync::Mutex;

use fairlock::{FenceGate, FileAcquire};
use pyo3::prelude::*;

use crate::call::Call;
use crate::{duration, lock};

#[pyclass(frozen)]
pub struct FileLock(fairlock::FileLock);

/// A guard whose release is to drop it.
#[pyclass(frozen)]
pub struct Unlock(Mutex<Option<Box<dyn Send>>>);

impl Unlock {
    fn new(guard: impl Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(guard))))
    }
}

#[pymethods]
impl Unlock {
    fn unlock(&self) {
        lock(&self.0).take();
    }
}

#[pymethods]
impl FileLock {
    #[new]
    fn new(path: PathBuf) -> Self {
        Self(fairlock::FileLock::new(path))
    }

    fn acquire(&self, timeout: Option<f64>) -> PyResult<Call> {
        let request = duration("timeout", timeout)?.into_iter().fold(self.0.lock(), FileAcquire::timeout);
        let guard = request.into_future();
        Ok(Call::new(async move { guard.await.map(Unlock::new) }))
    }
}

#[pyfunction]
pub fn admit(path: PathBuf, fence: u64) -> Call {
    Call::new(async move { FenceGate::new(path).admit(fence).await.map(Unlock::new) })
}

#[pyfunction]
pub fn mark(path: PathBuf) -> Call {
    Call::new(async move { FenceGate::new(path).mark().await })
}
