//! The signals that are meant for the program.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Exit;
use crate::os::unix::ending::exit_by_signal;
use crate::os::unix::mask::{self, ENDING};

pub struct Interrupts(RefCell<Vec<(i32, Signal)>>);

impl Interrupts {
    /// Call it inside the runtime. Signals that the caller ignores stay ignored.
    pub fn catch() -> io::Result<Self> {
        let all = ENDING.into_iter().chain([libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM]);
        let heeded = all.filter(|&number| !mask::is_ignored(number));
        let streams = heeded.map(|number| Ok((number, signal(SignalKind::from_raw(number))?)));
        Ok(Self(RefCell::new(streams.collect::<io::Result<_>>()?)))
    }

    /// Cancel safe.
    pub async fn next_signal(&self) -> i32 {
        poll_fn(|context| {
            for (number, stream) in self.0.borrow_mut().iter_mut() {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*number);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Waits for one, and says how to end. Cancel safe.
    pub async fn next(&self) -> Exit {
        exit_by_signal(self.next_signal().await)
    }
}
