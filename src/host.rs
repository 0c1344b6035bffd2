//! Where the library's own tasks run, and the clock that leases are measured on.
//!
//! Every client of a process shares one background thread, so a busy application cannot starve a
//! heartbeat. Tokio's timers and sockets may be used only inside tasks given to [`Host::spawn`]; a future
//! that a caller polls must work on any executor.

use std::ops::{Add, Sub};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, Once};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, select};
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};
use crate::signal::lock;
use crate::sys;

/// How long the end of the process waits for releases that are still under way.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);

/// A reading of a monotonic clock that keeps counting while the machine is suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) Duration);

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// The time since `earlier`, or zero if it is not earlier.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A single-threaded Tokio runtime and its clock.
pub(crate) trait Host: Send + Sync {
    fn now(&self) -> Moment;

    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Whether this is a forked child, where the host's thread does not exist and its locks may be stuck.
    fn is_inherited(&self) -> bool;
}

impl dyn Host {
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            let message = "this handle was inherited across fork, and works only in the process that made it";
            return Err(Error::new(ErrorKind::Closed, message));
        }
        Ok(())
    }

    /// Runs `work` on the host for a caller on any executor. Dropping the future cancels the work.
    pub(crate) async fn run<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.check_process()?;
        let (mut sender, receiver) = oneshot::channel();
        self.spawn(Box::pin(async move {
            let result = tokio::select! {
                biased;
                () = sender.closed() => return,
                result = work => result,
            };
            let _ = sender.send(result);
        }));
        receiver.await.unwrap_or_else(|_| Err(crashed()))
    }

    /// Sleeps on any executor.
    pub(crate) async fn sleep(&self, time: Duration) -> Result<()> {
        self.run(async move {
            tokio::time::sleep(time).await;
            Ok(())
        })
        .await
    }

    /// Gives `work` until `deadline`, on any executor. Work that is ready at once always completes.
    pub(crate) async fn within<T>(
        &self,
        deadline: Option<Moment>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let Some(deadline) = deadline else { return Some(work.await) };
        let (work, timer) = (std::pin::pin!(work), std::pin::pin!(self.sleep(deadline - self.now())));
        match select(work, timer).await {
            futures_util::future::Either::Left((done, _)) => Some(done),
            futures_util::future::Either::Right(_) => None,
        }
    }
}

/// A caller's wait that a forked child neither continues nor cleans up: either could take a lock that a
/// thread of the parent held at the fork.
pub(crate) struct Wait<T> {
    host: Arc<dyn Host>,
    pending: Option<BoxFuture<'static, Result<T>>>,
}

impl<T> Wait<T> {
    pub(crate) fn new(host: Arc<dyn Host>, wait: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self { host, pending: Some(Box::pin(wait)) }
    }
}

impl<T> Future for Wait<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.host.check_process()?;
        let pending = self.pending.as_mut().ok_or_else(|| Error::invalid("this has already been awaited"))?;
        let result = ready!(pending.as_mut().poll(context));
        self.pending = None;
        Poll::Ready(result)
    }
}

impl<T> Drop for Wait<T> {
    fn drop(&mut self) {
        if self.pending.is_some() && self.host.is_inherited() {
            std::mem::forget(self.pending.take());
        }
    }
}

/// What a caller gets when the task that served it panicked.
pub(crate) fn crashed() -> Error {
    Error::new(ErrorKind::Io, "a background task of fairlock ended unexpectedly; please report this")
}

struct Background {
    pid: u32,
    runtime: tokio::runtime::Handle,
}

impl Host for Background {
    fn now(&self) -> Moment {
        Moment(sys::time_since_boot())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }
}

static BACKGROUND: sys::PerProcess<Mutex<Option<Arc<dyn Host>>>> = sys::PerProcess::new();

/// This process's background thread, started on first use.
pub(crate) fn background() -> Result<Arc<dyn Host>> {
    let mut slot = lock(BACKGROUND.get());
    if let Some(host) = &*slot {
        return Ok(host.clone());
    }
    let failed = |error| Error::new(ErrorKind::Io, format!("cannot start fairlock's thread: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let host = Arc::new(Background { pid: std::process::id(), runtime: runtime.handle().clone() });
    std::thread::Builder::new()
        .name("fairlock".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map_err(failed)?;
    Ok(slot.insert(host).clone())
}

static CHORES: sys::PerProcess<Chores> = sys::PerProcess::new();

#[derive(Default)]
struct Chores {
    count: Mutex<usize>,
    done: Condvar,
    /// Spares every release a system call to wake nobody.
    exiting: AtomicBool,
}

/// Clean-up that a normal exit briefly waits for, so that a guard dropped at the end of `main` frees the
/// lock at once and not when its lease runs out.
pub(crate) struct Chore(&'static Chores);

impl Chore {
    pub(crate) fn begin() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| sys::at_exit(finish_chores));
        let chores = CHORES.get();
        *lock(&chores.count) += 1;
        Self(chores)
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        *lock(&self.0.count) -= 1;
        if self.0.exiting.load(Ordering::SeqCst) {
            self.0.done.notify_all();
        }
    }
}

extern "C" fn finish_chores() {
    let Chores { count, done, exiting } = CHORES.get();
    exiting.store(true, Ordering::SeqCst);
    drop(done.wait_timeout_while(lock(count), EXIT_PATIENCE, |count| *count > 0));
}
