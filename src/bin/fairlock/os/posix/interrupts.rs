//! The signals that are meant for the program.

use std::io;

use super::arrivals::AnyOf;
use crate::exit::Exit;
use crate::os::unix::ending::exit_by_signal;
use crate::os::unix::mask::ENDING;

pub struct Interrupts(AnyOf);

impl Interrupts {
    /// Call it inside the runtime. Signals that the caller ignores stay ignored.
    pub fn catch() -> io::Result<Self> {
        AnyOf::new(ENDING.into_iter().chain([libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM])).map(Self)
    }

    /// Cancel safe.
    pub async fn next_signal(&self) -> i32 {
        self.0.next().await
    }

    /// Waits for one, and says how to end. Cancel safe.
    pub async fn next(&self) -> Exit {
        exit_by_signal(self.next_signal().await)
    }
}
