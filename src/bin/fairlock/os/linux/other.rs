//! A process that is no child of ours. It is known by a descriptor, so a later one with its id is never taken for it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

use super::channel::{is_ready, readable};
use super::procfs::Process;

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

    pub fn has_ended(&self) -> bool {
        is_ready(&self.0, PollFlags::IN)
    }

    /// How it has ended, if that can be told. Before 6.15, Linux forgets it once the parent has been told.
    pub fn status(&self, process: Process) -> Option<ExitStatus> {
        let unreaped = process.stat().and_then(|stat| stat.status);
        let kept = self.info().filter(|info| info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0);
        kept.map(|info| info.exit_code).or(unreaped).map(ExitStatus::from_raw)
    }

    /// Whether [`status`](Self::status) is no race with the parent.
    pub fn is_status_certain(&self) -> bool {
        self.info().is_some()
    }

    fn info(&self) -> Option<libc::pidfd_info> {
        // SAFETY: the structure is plain integers, is the one that this request takes, and outlives the call.
        unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = libc::PIDFD_INFO_EXIT.into();
            (libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) == 0).then_some(info)
        }
    }
}
