//! Waiting for a signal. Tokio's way would give every runtime of the library a descriptor that does not survive a daemon's
//! fork, since the Python module is built with the same features.

use std::future::poll_fn;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, ready};

use signal_hook_registry::SigId;

pub struct Arrivals {
    ear: tokio::net::UnixStream,
    handler: SigId,
}

impl Arrivals {
    /// Call it inside the runtime. The signal no longer has its default effect, even after the drop.
    pub fn of(signal: i32) -> io::Result<Self> {
        let (ear, bell) = UnixStream::pair()?;
        ear.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        let ear = tokio::net::UnixStream::from_std(ear)?;
        // SAFETY: the handler makes one system call, and does not allocate.
        let handler = unsafe { signal_hook_registry::register(signal, move || drop((&bell).write(&[0]))) }?;
        Ok(Self { ear, handler })
    }

    /// Several that come together count as one.
    pub fn poll_next(&self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let _ = ready!(self.ear.poll_read_ready(context));
            if self.ear.try_read(&mut [0; 64]).is_ok() {
                return Poll::Ready(());
            }
        }
    }

    /// Cancel safe.
    pub async fn next(&self) {
        poll_fn(|context| self.poll_next(context)).await;
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        signal_hook_registry::unregister(self.handler);
    }
}

/// Several signals, without those that the caller ignores.
pub struct AnyOf(Vec<(i32, Arrivals)>);

impl AnyOf {
    pub fn new(signals: impl IntoIterator<Item = i32>) -> io::Result<Self> {
        let heeded = signals.into_iter().filter(|&signal| !crate::os::unix::mask::is_ignored(signal));
        heeded.map(|signal| Ok((signal, Arrivals::of(signal)?))).collect::<io::Result<_>>().map(Self)
    }

    /// Cancel safe.
    pub async fn next(&self) -> i32 {
        poll_fn(|context| {
            let arrived = self.0.iter().find(|(_, arrivals)| arrivals.poll_next(context).is_ready());
            arrived.map_or(Poll::Pending, |(signal, _)| Poll::Ready(*signal))
        })
        .await
    }
}
