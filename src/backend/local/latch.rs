//! The lock under which a file is changed. It is held for a few system calls and never across an await.
//!
//! Its holder may be stopped for any length of time, so nobody blocks on it.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::marks;

/// A running holder lets go sooner than the shortest sleep would end.
const SPIN: Duration = Duration::from_micros(200);

pub(super) struct Latch<'a>(&'a File);

impl<'a> Latch<'a> {
    pub(super) fn try_take(file: &'a File) -> io::Result<Option<Self>> {
        let start = Instant::now();
        while !marks::try_latch(file)? {
            if start.elapsed() > SPIN {
                return Ok(None);
            }
            std::thread::yield_now();
        }
        Ok(Some(Self(file)))
    }
}

impl Drop for Latch<'_> {
    fn drop(&mut self) {
        marks::unlatch(self.0);
    }
}

/// Pauses that double, for what gives no notice when it ends.
pub(super) struct Pauses(Duration);

impl Pauses {
    pub(super) fn new() -> Self {
        Self(Duration::from_millis(1))
    }

    pub(super) async fn sleep(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = (self.0 * 2).min(Duration::from_millis(50));
    }
}
