//! Awaiting with an expectation. Each wait has a limit, and a failure names the line that called it.

use std::fmt::Debug;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fairlock::{Error, ErrorKind, Result};
use tokio::time::{sleep, timeout};

use crate::support::{LIMIT, TRIES};

/// How long to give something wrong the chance to happen. Too short can only miss a fault.
const GLANCE: Duration = Duration::from_millis(100);

/// A hold that lasts this long is noted in its ticket. That takes requests, and wakes the next waiter.
const LONG_HOLD: Duration = Duration::from_millis(250);

/// It ends.
#[track_caller]
pub fn soon<F: IntoFuture>(work: F) -> impl Future<Output = F::Output> {
    let at = Location::caller();
    async move { timeout(LIMIT, work).await.unwrap_or_else(|_| panic!("{at}: still waiting")) }
}

/// It succeeds.
#[track_caller]
pub fn ok<T>(work: impl IntoFuture<Output = Result<T>>) -> impl Future<Output = T> {
    let (at, work) = (Location::caller(), soon(work));
    async move { work.await.unwrap_or_else(|error| panic!("{at}: {error:?}")) }
}

/// It fails in this way.
#[track_caller]
pub fn fails<T: Debug>(
    kind: ErrorKind,
    work: impl IntoFuture<Output = Result<T>>,
) -> impl Future<Output = Error> {
    let (at, work) = (Location::caller(), soon(work));
    async move {
        match work.await {
            Err(error) if error.kind() == kind => error,
            other => panic!("{at}: expected {kind:?}, got {other:?}"),
        }
    }
}

/// Makes a request with a short timeout until the server answers it in time, or it has had its [`TRIES`].
pub async fn answered<T, F: IntoFuture<Output = Result<T>>>(mut request: impl FnMut() -> F) -> Result<T> {
    for _ in 1..TRIES {
        match request().await {
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            outcome => return outcome,
        }
    }
    request().await
}

/// It does not end for now.
#[track_caller]
pub fn waits<T: Debug>(work: impl Future<Output = T>) -> impl Future<Output = ()> {
    let at = Location::caller();
    async move {
        if let Ok(outcome) = timeout(GLANCE, work).await {
            panic!("{at}: should still wait, but got {outcome:?}");
        }
    }
}

/// Lets work in the background get on, where nothing shows that it has.
pub async fn pause() {
    sleep(GLANCE).await;
}

/// It becomes true.
#[track_caller]
pub fn eventually(what: &'static str, mut check: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let at = Location::caller();
    async move {
        let poll = async {
            while !check().await {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(LIMIT, poll).await.unwrap_or_else(|_| panic!("{at}: waited in vain for {what}"));
    }
}

/// Repeats a round until it had no [`LONG_HOLD`]. A round gives a time that none of its holds exceeded.
pub async fn with_short_holds<T>(mut round: impl AsyncFnMut() -> (Duration, T)) -> T {
    soon(async {
        loop {
            let (took, outcome) = round().await;
            if took < LONG_HOLD {
                return outcome;
            }
        }
    })
    .await
}

/// A critical section that notices company.
#[derive(Clone, Default)]
pub struct Section(Arc<AtomicUsize>);

impl Section {
    /// Stays inside for a moment, alone.
    pub async fn visit(&self) {
        assert_eq!(self.0.fetch_add(1, Ordering::SeqCst), 0, "two holders at once");
        sleep(Duration::from_millis(1)).await;
        assert_eq!(self.0.fetch_sub(1, Ordering::SeqCst), 1, "two holders at once");
    }
}

/// All clients of this process share one thread. Beside dozens of servers that start at once, its fair share of two cores
/// is too small to keep their leases. Only root may give it more, and only a run of the whole suite needs that.
#[cfg(not(portable))]
pub fn favour_the_clients_thread() {
    for task in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
        if std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "fairlock\n") {
            let id = task.file_name().to_str().unwrap().parse().unwrap();
            let _ = rustix::process::setpriority_process(rustix::process::Pid::from_raw(id), -10);
        }
    }
}
