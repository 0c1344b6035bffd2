//! One acquisition, from its grant to its release, and this process's index of those that are open.
//!
//! These steps are native because no Python code runs inside one. So an exception from a signal's handler comes before
//! a step or after it, and never leaves a lock with nobody to release it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};

use crate::{lock, process};

/// What an open entry can be found by. `_held.py` gives the numbers their meaning.
type Key = (i64, i64);

struct Index {
    pid: u32,
    /// By key, and then by age.
    entries: BTreeMap<(Key, u64), Py<Entry>>,
}

/// It also keeps a hold that nobody refers to, which must not end under the code that it guards.
static INDEX: Mutex<Index> = Mutex::new(Index { pid: 0, entries: BTreeMap::new() });

/// Only attached threads come here, and they stay attached, so no fork finds the index locked.
fn with_index<T>(work: impl FnOnce(&mut BTreeMap<(Key, u64), Py<Entry>>) -> T) -> T {
    let pid = process::pid();
    let mut index = lock(&INDEX);
    if index.pid != pid {
        index.pid = pid;
        std::mem::forget(std::mem::take(&mut index.entries));
    }
    work(&mut index.entries)
}

/// The base class of every hold.
#[pyclass(frozen, subclass)]
#[derive(Default)]
pub struct Entry {
    open: Mutex<Option<Open>>,
    /// A `Guard` or a `FileGuard`. It stays after the release, for its name and fence.
    guard: OnceLock<Py<PyAny>>,
    number: AtomicU64,
    is_block: AtomicBool,
    has_failed: AtomicBool,
}

struct Open {
    pid: u32,
    keys: Vec<Key>,
    /// Re-entries share it, and the last of them to close releases the guard.
    share: Arc<()>,
}

impl Entry {
    fn begin(this: &Bound<'_, Self>, keys: Vec<Key>, guard: Py<PyAny>, share: Arc<()>) {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let entry = this.get();
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        entry.number.store(number, Ordering::Relaxed);
        entry.guard.get_or_init(|| guard);
        let mut open = lock(&entry.open);
        with_index(|index| index.extend(keys.iter().map(|&key| ((key, number), this.clone().unbind()))));
        *open = Some(Open { pid: process::pid(), keys, share });
    }

    /// In a forked child, nothing of the parent's is open.
    fn share(&self) -> Option<Arc<()>> {
        lock(&self.open).as_ref().filter(|open| open.is_ours()).map(|open| open.share.clone())
    }

    fn close_as<'py>(&self, py: Python<'py>, outcome: &str) -> PyResult<Bound<'py, PyAny>> {
        let Some(open) = lock(&self.open).take_if(|open| open.is_ours()) else {
            return false.into_bound_py_any(py);
        };
        let number = self._number();
        // The caller has a reference to this entry, so none of these is the last.
        with_index(|index| open.keys.iter().for_each(|&key| drop(index.remove(&(key, number)))));
        let guard = self.guard.get().expect("an open entry has a guard").bind(py);
        match Arc::into_inner(open.share) {
            Some(()) => guard.call_method1(intern!(py, "release"), (outcome,)),
            None => guard.call_method0(intern!(py, "loss")),
        }
    }
}

impl Open {
    fn is_ours(&self) -> bool {
        self.pid == process::pid()
    }
}

#[pymethods]
impl Entry {
    #[new]
    #[pyo3(signature = (*_arguments))]
    fn new(_arguments: &Bound<'_, PyAny>) -> Self {
        Self::default()
    }

    fn _open(this: &Bound<'_, Self>, keys: Vec<Key>, guard: Py<PyAny>) {
        Self::begin(this, keys, guard, Arc::default());
    }

    /// Re-enters `outer`, unless that has been closed.
    fn _join(this: &Bound<'_, Self>, keys: Vec<Key>, outer: &Self) -> bool {
        let (Some(share), Some(guard)) = (outer.share(), outer._guard(this.py())) else { return false };
        Self::begin(this, keys, guard, share);
        true
    }

    /// Closes it after work that ended with `error`. The release has begun when this returns; the result is a call
    /// that tells how it went, None if there is nothing to tell, or False if it was not open.
    fn _close<'py>(&self, error: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let outcome = if self.has_failed.load(Ordering::Relaxed) || error.is_instance_of::<PyException>() {
            "failed"
        } else if error.is_none() {
            "ok"
        } else {
            // Even sys.exit(0) may come from a signal's handler, with the work half done.
            "interrupted"
        };
        self.close_as(error.py(), outcome)
    }

    /// Closes an entry that its caller never got.
    fn _abandon(&self, py: Python<'_>) -> PyResult<()> {
        self.close_as(py, "interrupted").map(drop)
    }

    fn _fail(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    #[getter]
    fn _guard(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.guard.get().map(|guard| guard.clone_ref(py))
    }

    #[getter]
    fn _number(&self) -> u64 {
        self.number.load(Ordering::Relaxed)
    }

    #[getter]
    fn _is_block(&self) -> bool {
        self.is_block.load(Ordering::Relaxed)
    }

    /// Whether it was open in the parent of this process.
    #[getter]
    fn _is_inherited(&self) -> bool {
        lock(&self.open).as_ref().is_some_and(|open| !open.is_ours())
    }

    /// How many open entries share its guard, or 0 if it is not open.
    #[getter]
    fn _depth(&self) -> usize {
        let open = lock(&self.open);
        open.as_ref().filter(|open| open.is_ours()).map_or(0, |open| Arc::strong_count(&open.share))
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        if this.get()._depth() == 0 {
            this.call_method0(intern!(this.py(), "_refuse_block"))?;
        }
        this.get().is_block.store(true, Ordering::Relaxed);
        let given = this.getattr(intern!(this.py(), "_given"))?;
        Ok(if given.is_none() { this.clone().into_any() } else { given })
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __exit__(
        this: &Bound<'_, Self>,
        _kind: &Bound<'_, PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let ending = this.get()._close(error)?;
        if ending.is_none() {
            return this.setattr(intern!(this.py(), "_frame"), ending);
        }
        this.call_method1(intern!(this.py(), "_after_block"), (ending, error)).map(drop)
    }

    /// The `__exit__` of a hold that Python code is to close. If that fails, it is closed here.
    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn _exit_by_relay(
        this: &Bound<'_, Self>,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let relayed = this.call_method0(intern!(this.py(), "_relay_release"));
        if relayed.is_err() {
            this.get()._abandon(this.py())?;
        }
        relayed.map(drop)
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        _kind: &Bound<'py, PyAny>,
        error: &Bound<'py, PyAny>,
        _traceback: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let ending = this.get()._close(error)?;
        this.call_method1(intern!(this.py(), "_after_block_async"), (ending, error))
    }
}

/// The newest open entry with this key whose number is below `before`.
#[pyfunction]
#[pyo3(signature = (key, before = u64::MAX))]
pub fn latest_entry(py: Python<'_>, key: Key, before: u64) -> Option<Py<Entry>> {
    with_index(|index| index.range((key, 0)..(key, before)).next_back().map(|(_, entry)| entry.clone_ref(py)))
}

/// Each open entry, once for each of its keys.
#[pyfunction]
pub fn open_entries(py: Python<'_>) -> Vec<Py<Entry>> {
    with_index(|index| index.values().map(|entry| entry.clone_ref(py)).collect())
}

/// A lock's `__exit__` or `__aexit__`, for a `Block` of `_blocks.py`. It passes the call on to the block's hold.
#[pyfunction]
#[pyo3(signature = (block, lock, kind, error, traceback, /))]
pub fn end_block<'py>(
    block: &Bound<'py, PyAny>,
    lock: &Bound<'py, PyAny>,
    kind: &Bound<'py, PyAny>,
    error: &Bound<'py, PyAny>,
    traceback: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = block.py();
    let mut hold = block.getattr(intern!(py, "hold"))?;
    block.setattr(intern!(py, "hold"), py.None())?;
    if hold.is_none() {
        hold = lock.call_method0(intern!(py, "_untied_block"))?;
    }
    let method = block.getattr(intern!(py, "method"))?;
    hold.call_method1(method.cast::<pyo3::types::PyString>()?, (kind, error, traceback))
}
