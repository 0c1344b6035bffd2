//! Where the library's own tasks run, and the clock that leases are measured on.
//!
//! The tasks of one runtime run one at a time. The services and `mem://` share a runtime, and each local
//! directory has its own. Tokio's timers and sockets may be used only inside tasks given to
//! [`Runtime::spawn`]; a future that a caller polls must work on any executor.

pub(crate) mod blocking;
mod caller;
pub(crate) mod events;
mod exit;
mod lending;
pub(crate) mod os;
mod thread;
mod threads;
pub(crate) mod watched;

use std::ops::{Add, Sub};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, select};
use tokio::sync::oneshot;

pub(crate) use self::caller::{after_turn, at_once};
pub use self::events::flush_events;
pub use self::exit::prepare_to_exit;
pub(crate) use self::exit::{AtExit, CleanUp, tell_at_exit};
pub(crate) use self::thread::{background, off_thread};
pub(crate) use self::threads::Threads;
use crate::model::error::{Error, ErrorKind, Result};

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

/// Runs tasks one at a time, with Tokio's timers and sockets, and has a clock.
pub(crate) trait Runtime: Send + Sync {
    fn now(&self) -> Moment;

    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Whether its tasks may be run on the calling thread.
    fn may_borrow_thread(&self) -> bool {
        false
    }

    /// Calls `wake`. Returns whether it has then run, on this thread, the tasks which that started or woke.
    fn lend_thread(&self, wake: &mut dyn FnMut()) -> bool {
        wake();
        false
    }

    /// Where callers' timers run, if this runtime's tasks can block.
    fn timer_runtime(&self) -> Option<Arc<dyn Runtime>> {
        None
    }

    /// Whether this is a forked child, where the runtime's thread does not exist and its locks may be stuck.
    fn is_inherited(&self) -> bool;

    /// Fails if no task would run in this process.
    fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            let message = "this handle was inherited across fork, and works only in the process that made it";
            return Err(Error::new(ErrorKind::Closed, message));
        }
        Ok(())
    }
}

impl dyn Runtime {
    /// [`Runtime::lend_thread`], for a caller that holds no lock and is about to wait for those tasks anyway.
    pub(crate) fn assist<T>(&self, wake: impl FnOnce() -> T) -> T {
        let (mut wake, mut result) = (Some(wake), None);
        self.lend_thread(&mut || result = wake.take().map(|wake| wake()));
        result.expect("a runtime calls it exactly once")
    }

    /// Runs `work` on the runtime for a caller on any executor. Dropping the future cancels the work.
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
        after_turn(receiver).await.unwrap_or_else(|_| Err(crashed()))
    }

    /// Sleeps on any executor.
    pub(crate) async fn sleep(&self, time: Duration) -> Result<()> {
        self.check_process()?;
        let nap = async move {
            tokio::time::sleep(time).await;
            Ok(())
        };
        self.timer_runtime().as_deref().unwrap_or(self).run(nap).await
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
pub(crate) struct BorrowingWait<'a, T> {
    runtime: Arc<dyn Runtime>,
    pending: Option<BoxFuture<'a, Result<T>>>,
}

pub(crate) type Wait<T> = BorrowingWait<'static, T>;

impl<'a, T> BorrowingWait<'a, T> {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, wait: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self { runtime, pending: Some(Box::pin(wait)) }
    }
}

impl<T> Future for BorrowingWait<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.runtime.check_process()?;
        let pending = self.pending.as_mut().ok_or_else(|| Error::invalid("this has already been awaited"))?;
        let result = ready!(pending.as_mut().poll(context));
        self.pending = None;
        Poll::Ready(result)
    }
}

impl<T> Drop for BorrowingWait<'_, T> {
    fn drop(&mut self) {
        if self.pending.is_some() && self.runtime.is_inherited() {
            std::mem::forget(self.pending.take());
        }
    }
}

/// Lets the other tasks have a turn. Tokio's own way would leave the waking to a caller's runtime.
pub(crate) async fn yield_now() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// What a caller gets when the task that served it panicked.
pub(crate) fn crashed() -> Error {
    Error::new(ErrorKind::Io, "a background task of fairlock ended unexpectedly; please report this")
}
