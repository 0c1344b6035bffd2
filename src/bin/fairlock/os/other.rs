//! A process that is no child of ours. It is known by a descriptor, so a later one with its id is never taken for it.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::unix::AsyncFd;

use super::channel::readable;

pub struct OtherProcess(AsyncFd<OwnedFd>);

impl OtherProcess {
    /// Call this inside the runtime.
    pub fn find(pid: i32) -> io::Result<Option<Self>> {
        match Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => Ok(None),
            Some(opened) => readable(opened?).map(|watch| Some(Self(watch))),
        }
    }

    /// Cancel safe.
    pub async fn ended(&self) {
        let _ = self.0.readable().await;
    }

    pub fn terminate(&self) {
        let _ = pidfd_send_signal(&self.0, Signal::TERM);
    }
}

/// A clock that other processes share, and that counts suspend, as a lease does.
pub fn time_since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
