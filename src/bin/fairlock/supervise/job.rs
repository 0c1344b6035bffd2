//! The job's process. It runs the command only once the supervisor has opened its gate.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

use super::Exit;
use super::caller::Caller;
use super::signals::ENDING;
use crate::exit::{self, Failure};

/// Variables to set, or with `None` to remove.
pub type Variables = Vec<(String, Option<String>)>;

pub struct Job {
    pub pid: Pid,
    latch: Option<OwnedFd>,
}

impl Job {
    pub fn new(pid: Pid, latch: OwnedFd) -> Self {
        Self { pid, latch: Some(latch) }
    }

    pub fn has_started(&self) -> bool {
        self.latch.is_none()
    }

    /// If the process has died meanwhile, its exit status says so.
    pub fn start(&mut self, variables: &Variables) {
        if let (Some(latch), Ok(message)) = (self.latch.take(), serde_json::to_vec(variables)) {
            let _ = File::from(latch).write_all(&message);
        }
    }
}

pub fn wait_and_become(argv: &[OsString], caller: &Caller, supervisor: Pid, gate: OwnedFd) -> ! {
    // All that is left to do if the front and the supervisor are killed together.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // A signal to the group stays pending, and so ends this process before exec if the gate opens after all.
    caller.mask.with(ENDING).apply();
    let mut message = Vec::new();
    if getppid() == Some(supervisor) {
        let _ = File::from(gate).read_to_end(&mut message);
    }
    let Ok(variables) = serde_json::from_slice::<Variables>(&message) else { Exit::Code(exit::LOST).now() };
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    caller.restore_streams();
    restore_before_exec(&mut command, *caller);
    Exit::Code(Failure::cannot_run(&argv[0], &command.exec()).report()).now()
}

pub fn restore_before_exec(command: &mut Command, caller: Caller) {
    // SAFETY: the closure makes only system calls that are safe after a fork, and does not allocate.
    unsafe {
        command.pre_exec(move || {
            caller.restore_signals();
            Ok(())
        });
    }
}
