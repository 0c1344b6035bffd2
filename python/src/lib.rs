//! `fairlock._native`: the library's futures, for Python to wait on. `_native.pyi` has the types.
//!
//! Only the caller's own thread ever touches the interpreter.

mod bell;
mod call;
mod entry;
mod files;
mod guard;
mod info;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
mod process;
mod reservation;
mod store;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fairlock::ErrorKind;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        bell::Bell,
        call::Call,
        entry::{Entry, end_block, latest_entry, open_entries},
        files::{FileGuard, FileLock, admit, mark},
        guard::{Guard, finish_at_exit},
        store::{Observer, Store},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn exception(class: &str, message: String) -> PyErr {
    made_by(class, (message,))
}

/// The exception that a class or function of `_errors.py` gives.
fn made_by(maker: &str, arguments: impl for<'py> PyCallArgs<'py>) -> PyErr {
    Python::attach(|py| py.import("fairlock._errors")?.call_method1(maker, arguments).map(PyErr::from_value))
        .unwrap_or_else(|error| error)
}

/// Call it only on a thread that Python has called from.
fn raise(error: fairlock::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidInput => "InvalidInput",
        ErrorKind::Unreachable => "Unreachable",
        ErrorKind::Busy => "busy",
        ErrorKind::Lost => "LockLost",
        ErrorKind::Revoked => "Revoked",
        ErrorKind::Denied => "Denied",
        ErrorKind::Conflict => "Conflict",
        ErrorKind::Stale => "StaleFence",
        ErrorKind::Superseded => "Superseded",
        ErrorKind::AlreadyDone => "AlreadyDone",
        _ => "Error",
    };
    exception(class, error.to_string())
}

fn duration(option: &str, seconds: Option<f64>) -> PyResult<Option<Duration>> {
    let parse = |seconds: f64| match seconds {
        // Thirty years are as good as for ever, and can be added to any clock.
        0.0.. => Ok(Duration::from_secs_f64(seconds.min(1e9))),
        _ => Err(exception("InvalidInput", format!("{option} is {seconds}; give seconds, from 0 up"))),
    };
    seconds.map(parse).transpose()
}
