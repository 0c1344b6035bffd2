//! The signals that ask a command to end, for one that has no job and must first tidy up.

use std::io;

use tokio::io::unix::AsyncFd;

use super::channel;
use super::process::exit_by_signal;
use super::signals::{self, Inbox, Mask};
use crate::exit::Exit;

pub struct Interrupts(AsyncFd<Inbox>);

impl Interrupts {
    /// Call it inside the runtime, before any thread is started. Signals that the caller ignores stay ignored.
    pub fn catch() -> io::Result<Self> {
        let heeded = signals::ENDING.into_iter().filter(|&signal| !signals::is_ignored(signal));
        channel::readable(Inbox::open(&Mask::of(heeded))?).map(Self)
    }

    /// Waits for one, and says how to end. Cancel safe.
    pub async fn next(&self) -> Exit {
        while let Ok(mut ready) = self.0.readable().await {
            match self.0.get_ref().next() {
                Some(caught) => return exit_by_signal(caught.signal),
                None => ready.clear_ready(),
            }
        }
        std::future::pending().await
    }
}
