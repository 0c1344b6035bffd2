//! A hold, which any thread may watch or release.

use std::sync::{Arc, Mutex};

use fairlock::Outcome;
use pyo3::prelude::*;

use crate::call::Call;
use crate::lock;

#[pyclass(frozen)]
pub struct Guard {
    held: Slot,
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    ticket: String,
    #[pyo3(get)]
    fence: u64,
    #[pyo3(get)]
    slot: Option<u32>,
    #[pyo3(get)]
    members: Vec<String>,
    #[pyo3(get)]
    previous: Option<&'static str>,
}

type Slot = Arc<Mutex<Option<Held>>>;

struct Held {
    guard: Arc<fairlock::Guard>,
    /// They have the guard's only other references.
    watches: Vec<Call>,
}

static LEFT_AT_EXIT: Mutex<Vec<Slot>> = Mutex::new(Vec::new());

fn take(slot: &Slot) -> Option<fairlock::Guard> {
    let Held { guard, watches } = lock(slot).take()?;
    watches.iter().for_each(Call::cancel);
    Arc::into_inner(guard)
}

/// Runs once the interpreter has ended. After Ctrl-C that kills the process, and no hook of the C library runs.
extern "C" fn finish() {
    lock(&LEFT_AT_EXIT).iter().for_each(|slot| drop(take(slot)));
    fairlock::prepare_to_exit();
}

#[pyfunction]
pub fn finish_at_exit() {
    // SAFETY: this thread has the interpreter, and the function does not touch it.
    unsafe { pyo3::ffi::Py_AtExit(Some(finish)) };
}

#[pyfunction]
pub fn leak(anything: Py<PyAny>) {
    std::mem::forget(anything);
}

impl Guard {
    pub fn new(guard: fairlock::Guard) -> Self {
        Self {
            name: guard.name().into(),
            ticket: guard.id().into(),
            fence: guard.fence(),
            slot: guard.slot(),
            members: guard.members(),
            previous: guard.previous().map(Outcome::as_str),
            held: Arc::new(Some(Held { guard: guard.into(), watches: Vec::new() }).into()),
        }
    }

    fn read<T>(&self, look: impl FnOnce(&fairlock::Guard) -> T) -> Option<T> {
        lock(&self.held).as_ref().map(|held| look(&held.guard))
    }
}

#[pymethods]
impl Guard {
    fn is_held(&self) -> bool {
        self.read(fairlock::Guard::is_lost) == Some(false)
    }

    fn is_revoked(&self) -> bool {
        self.read(fairlock::Guard::is_revoked) == Some(true)
    }

    fn watch(&self, for_revocation: bool) -> Call {
        let mut held = lock(&self.held);
        let Some(Held { guard, watches }) = &mut *held else {
            return Call::new(async { Ok(None::<String>) });
        };
        let guard = guard.clone();
        let watch = Call::new(async move {
            if for_revocation {
                futures_util::future::select(Box::pin(guard.revoked()), Box::pin(guard.lost())).await;
                return Ok(String::new());
            }
            Ok(guard.lost().await.to_string())
        });
        watches.retain(Call::is_pending);
        watches.push(watch.clone());
        watch
    }

    fn release(&self, outcome: &str) -> Call {
        let guard = take(&self.held);
        guard.iter().for_each(|guard| match outcome {
            "failed" => guard.set_outcome(Outcome::Failed),
            "interrupted" => guard.set_outcome(Outcome::Interrupted),
            _ => {}
        });
        Call::new(async move {
            let Some(guard) = guard else { return Ok(()) };
            guard.release().await
        })
    }

    fn release_at_exit(&self) {
        lock(&LEFT_AT_EXIT).push(self.held.clone());
    }
}
