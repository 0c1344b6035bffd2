//! Runs readiness checks, one at a time. The supervisor reaps them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{self, Pid, Signal, WaitStatus};
use tokio::sync::oneshot;

use crate::os::linux::caller::Caller;
use crate::os::unix::program;

#[derive(Clone)]
pub struct Prober {
    caller: Caller,
    running: Arc<Mutex<Option<Probe>>>,
}

type Probe = (Pid, oneshot::Sender<bool>);

impl Prober {
    pub(super) fn new(caller: Caller) -> Self {
        Self { caller, running: Arc::default() }
    }

    fn running(&self) -> MutexGuard<'_, Option<Probe>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the shell text succeeds. It gets neither the job's input nor its output.
    pub async fn succeeds(&self, text: &OsStr) -> io::Result<bool> {
        self.cancel();
        let mut command = self.caller.command(&program::shell(text.into()));
        command.stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
        let (sender, verdict) = oneshot::channel();
        *self.running() = Some((Pid::from_child(&command.spawn()?), sender));
        Ok(verdict.await.unwrap_or(false))
    }

    /// Heeds the news of a child, if that is the check.
    pub(super) fn follow(&self, child: Pid, status: WaitStatus) {
        let probe =
            self.running().take_if(|(probe, _)| *probe == child && (status.exited() || status.signaled()));
        probe.into_iter().for_each(|(_, verdict)| _ = verdict.send(status.exit_status() == Some(0)));
    }

    /// Kills a check whose answer is no longer wanted.
    pub fn cancel(&self) {
        if let Some((group, _)) = self.running().take() {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
    }
}
