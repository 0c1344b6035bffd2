//! The job's process. It runs the command only once the supervisor has opened its gate.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, getppid};

use crate::exit::{self, Failure};
use crate::job::Variables;
use crate::os::linux::caller::Caller;
use crate::os::linux::process;
use crate::os::linux::signals::ENDING;
use crate::os::unix::program;

pub struct Gate {
    pub pid: Pid,
    pub has_started: bool,
    gate: UnixStream,
}

impl Gate {
    pub fn new(pid: Pid, gate: UnixStream) -> Self {
        Self { pid, has_started: false, gate }
    }

    /// If the process has died meanwhile, its exit status says so.
    pub fn start(&mut self, variables: &Variables) {
        self.has_started = true;
        let _ = self.gate.write_all(&serde_json::to_vec(variables).unwrap_or_default());
        let _ = self.gate.shutdown(Shutdown::Write);
    }

    /// Why the command could not be run, once the process has ended.
    pub fn complaint(&mut self) -> Option<String> {
        let mut text = String::new();
        let _ = self.gate.set_nonblocking(true).and_then(|()| self.gate.read_to_string(&mut text));
        (!text.is_empty()).then_some(text)
    }
}

pub fn wait_and_become(argv: &[OsString], caller: Caller, supervisor: Pid, mut gate: UnixStream) -> ! {
    // This is quicker than the guard, and holds even if that is killed too.
    process::on_death_of_parent(Signal::KILL);
    // A signal to the group stays pending, and so ends this process before exec if the gate opens after all.
    caller.mask.with(ENDING).apply();
    let mut message = Vec::new();
    if getppid() == Some(supervisor) {
        let _ = gate.read_to_end(&mut message);
    }
    let Ok(variables) = serde_json::from_slice::<Variables>(&message) else { process::exit_now(exit::LOST) };
    let mut command = caller.command(argv);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    caller.restore_streams();
    let Failure { code, message } = program::cannot_run(&argv[0], &command.exec());
    // Standard error may be full, and this process holds up the lock.
    let _ = gate.set_nonblocking(true).and_then(|()| gate.write(message.unwrap_or_default().as_bytes()));
    process::exit_now(code)
}
