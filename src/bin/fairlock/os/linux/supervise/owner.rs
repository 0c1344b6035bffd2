//! Whom `fairlock acquire` takes its hold for: the process that called it, and that of `--pid`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use futures_util::future::OptionFuture;
use rustix::fs::FileType;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::supervisor::Supervisor;
use crate::exit::{self, Failure};
use crate::os::linux::caller::Caller;
use crate::os::linux::other::OtherProcess;
use crate::os::linux::procfs::{self, Process};
use crate::os::linux::{channel, mark};

pub struct Owner {
    parent: Option<OtherProcess>,
    /// Our output, if that is a pipe. A subshell can outlive the script that would read it.
    output: Option<AsyncFd<OwnedFd>>,
    pub(super) tied: Option<Tied>,
}

/// The process of `--pid`.
pub(super) struct Tied {
    pub process: Process,
    pub handle: OtherProcess,
    /// The processes between it and `acquire`, or `None` if `acquire` is not below it.
    pub callers: Option<Vec<Process>>,
}

impl Owner {
    /// Call this inside the runtime.
    pub fn find(supervisor: &Supervisor, caller: Caller, pid: Option<i32>) -> Result<Self, Failure> {
        if supervisor.front() == 1 {
            let message = "`fairlock acquire` is this container's first process, so the hold would end as it \
                           returns; call it from a script that goes on, or use `fairlock run`";
            return Err(Failure::new(exit::BAD_INPUT, message));
        }
        if !procfs::has_our_ids() {
            return Err(Failure::new(exit::IO, "/proc is another PID namespace's; mount this one's"));
        }
        Ok(Self {
            parent: find_parent(supervisor.front(), caller.parent)?,
            output: watch_output(),
            tied: pid.map(|pid| Tied::find(pid, supervisor.front())).transpose()?,
        })
    }

    /// Resolves when nobody is left to take the hold for. Cancel safe.
    pub async fn gone(&self) -> Failure {
        let parent = self.parent.as_ref().map(OtherProcess::ended);
        let tied = self.tied.as_ref().map(|tied| tied.handle.ended());
        let reader = self.output.as_ref().map(|output| output.ready(Interest::ERROR));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(tied) => Failure::new(exit::LOST, "the process of --pid has ended"),
            Some(()) = OptionFuture::from(parent) => caller_gone(),
            Some(_) = OptionFuture::from(reader) => caller_gone(),
            else => std::future::pending().await,
        }
    }

    /// Stops watching the caller, which must still be there.
    pub(super) fn into_tied(self) -> Result<Option<Tied>, Failure> {
        if self.parent.is_some_and(|parent| parent.has_ended()) {
            return Err(caller_gone());
        }
        Ok(self.tied)
    }
}

fn caller_gone() -> Failure {
    Failure::new(exit::LOST, "the caller of `fairlock acquire` has ended, so no hold is taken")
}

/// There is none to watch if it is outside our PID namespace.
fn find_parent(front: i32, parent: i32) -> Result<Option<OtherProcess>, Failure> {
    if parent == 0 {
        return Ok(None);
    }
    let handle = OtherProcess::find(parent).map_err(|error| Failure::io("watch the caller", error))?;
    let own = procfs::stat(front).filter(|own| own.parent == parent).ok_or_else(caller_gone)?;
    // A child is born in its parent's session, so one in another has adopted us before we could look.
    let is_adopted = own.session != front && procfs::stat(parent).is_some_and(|it| it.session != own.session);
    handle.filter(|_| !is_adopted).map(Some).ok_or_else(caller_gone)
}

fn watch_output() -> Option<AsyncFd<OwnedFd>> {
    let output = io::stdout().as_fd().try_clone_to_owned().ok()?;
    let is_pipe = FileType::from_raw_mode(rustix::fs::fstat(&output).ok()?.st_mode) == FileType::Fifo;
    is_pipe.then(|| channel::watched(output, Interest::ERROR).ok())?
}

impl Tied {
    fn find(pid: i32, front: i32) -> Result<Self, Failure> {
        let missing = || Failure::new(exit::BAD_INPUT, format!("there is no process {pid} for --pid"));
        let handle =
            OtherProcess::find(pid).map_err(|error| Failure::io(&format!("watch process {pid}"), error))?;
        let handle = handle.ok_or_else(missing)?;
        let process = Process::with_id(pid).filter(|_| !handle.has_ended()).ok_or_else(missing)?;
        if pid == front {
            let message = "--pid names `fairlock acquire` itself, since the shell has become it; nothing comes \
                           after it to keep the hold for";
            return Err(Failure::new(exit::BAD_INPUT, message));
        }
        mark::check_markable(process).map_err(|error| cannot_cover(pid, &error))?;
        let ancestors = Vec::from_iter(procfs::ancestry(front).skip(1));
        let depth = ancestors.iter().position(|&ancestor| ancestor == process);
        Ok(Self { process, handle, callers: depth.map(|depth| ancestors[..depth].into()) })
    }
}

pub(super) fn cannot_cover(pid: i32, error: &io::Error) -> Failure {
    let message = format!(
        "cannot follow what process {pid} starts, to end it on a loss: {error}; give --pid a process of your own, \
         or use `fairlock run`"
    );
    Failure::new(exit::DENIED, message)
}
