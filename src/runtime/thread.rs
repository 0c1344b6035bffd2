//! A thread of the library's own, so that a busy application cannot starve a heartbeat.
//!
//! The services and `mem://` share one, and nothing that can block ever runs on it.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::dispatcher::DefaultGuard;

use super::watched::lock;
use super::{Moment, Runtime, crashed, events, os};
use crate::model::error::{Error, ErrorKind, Result};

/// Ends when it is dropped.
pub(super) struct Thread {
    pid: u32,
    pub(super) tokio: Handle,
    stop: Option<oneshot::Sender<()>>,
}

impl Thread {
    pub(super) fn start(name: &str) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().on_thread_unpark(relay_events).build().map_err(no_thread)?;
        let (tokio, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        // A runtime that is dropped the usual way panics inside another, as it would be if this fails.
        let mut runtime = Unstarted(Some(runtime));
        let serve = move || {
            relay_events();
            runtime.0.take().map(|runtime| runtime.block_on(stopped));
        };
        os::spawn_thread(name, serve).map_err(no_thread)?;
        Ok(Self { pid: os::pid(), tokio, stop: Some(stop) })
    }
}

struct Unstarted(Option<tokio::runtime::Runtime>);

impl Drop for Unstarted {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// A program may set its subscriber at any time.
fn relay_events() {
    thread_local!(static RELAYED: Cell<Option<DefaultGuard>> = const { Cell::new(None) });
    RELAYED.set(RELAYED.take().or_else(events::relay));
}

impl Runtime for Thread {
    fn now(&self) -> Moment {
        Moment(os::time_since_boot())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tokio.spawn(async {
            relay_events();
            task.await;
        });
    }

    fn is_inherited(&self) -> bool {
        self.pid != os::pid()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.stop.take());
        }
    }
}

/// The runtime that this process's clients share, started on first use.
pub(crate) fn background() -> Result<Arc<dyn Runtime>> {
    static SHARED: os::PerProcess<Mutex<Option<Arc<dyn Runtime>>>> = os::PerProcess::new();
    match &mut *lock(SHARED.get()) {
        Some(runtime) => Ok(runtime.clone()),
        empty => Ok(empty.insert(Arc::new(Thread::start("fairlock")?)).clone()),
    }
}

/// Does `work`, which may block, on a new thread, for a caller on any executor. Cancelling does not stop it.
///
/// Tokio's own way panics when no thread can be had.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    os::spawn_thread("fairlock-io", move || drop(sender.send(work()))).map_err(no_thread)?;
    tokio::task::unconstrained(receiver).await.map_err(|_| crashed())
}

pub(super) fn no_thread(error: io::Error) -> Error {
    let limit = match os::limit_behind(&error) {
        Some(os::Limit::OpenFiles) => "open files (ulimit -n)",
        Some(os::Limit::Memory) => "memory (ulimit -v)",
        _ => "processes (ulimit -u)",
    };
    let message = format!("cannot start a thread: {error}; raise the limit on {limit}");
    Error::new(ErrorKind::Io, message).with_source(error)
}
