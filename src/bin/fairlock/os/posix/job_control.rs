//! A job in a process group of its own, at the caller's terminal.
//!
//! The terminal goes to whichever has last been stopped for want of it: the job, or the caller's group, which may have a
//! pager. Its signals reach only that one, and are passed on to the other.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::arrivals::AnyOf;
use crate::os::unix::mask::Mask;

/// As `kill` names it.
const OWN_GROUP: i32 = 0;
const RETRY: Duration = Duration::from_millis(50);

/// The signals that would stop us and not the job.
pub struct JobControl(AnyOf);

impl JobControl {
    /// Call it inside the runtime.
    pub fn begin() -> io::Result<Self> {
        AnyOf::new([libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]).map(Self)
    }

    /// Waits for one of them, and acts on it. Cancel safe.
    pub async fn serve(&self, job: Pid) {
        let wants_terminal = self.0.next().await != libc::SIGTSTP;
        if wants_terminal && (pass_terminal(job, getpgrp()) || pass_terminal(getpgrp(), getpgrp())) {
            let _ = kill_process_group(getpgrp(), Signal::CONT);
        } else {
            let _ = kill_process_group(job, Signal::TSTP);
        }
    }
}

/// Acts on a stop of the job's first process, and returns once that may go on.
pub fn follow_stop(job: Pid, signal: i32) {
    match signal {
        libc::SIGTTIN | libc::SIGTTOU if pass_terminal(getpgrp(), job) => {}
        // The terminal would have stopped all of the caller's group.
        libc::SIGTTIN | libc::SIGTTOU => {
            stop(OWN_GROUP, signal);
            // If no shell could continue us the stop is dropped, and the job will only ask again.
            std::thread::sleep(RETRY);
        }
        libc::SIGTSTP if pass_terminal(job, getpgrp()) => stop(OWN_GROUP, signal),
        libc::SIGTSTP => stop(getpid().as_raw_pid(), signal),
        // Whoever has sent STOP will send CONT, and to the job alone.
        _ => return,
    }
    let _ = kill_process_group(job, Signal::CONT);
}

/// Stops us by that very signal, so that an enclosing run can follow in its turn.
fn stop(recipient: i32, signal: i32) {
    // SAFETY: a `sigaction` is valid as zeros, which mean the default. Both outlive the calls.
    unsafe {
        let [default, mut ours] = std::mem::zeroed::<[libc::sigaction; 2]>();
        libc::sigaction(signal, &default, &mut ours);
        libc::kill(recipient, signal);
        libc::sigaction(signal, &ours, std::ptr::null_mut());
    }
}

/// Takes the terminal back. If Ctrl-C has ended the job, it is meant for the script that called us too.
pub fn end(job: Pid, status: Option<ExitStatus>) {
    let had_terminal = pass_terminal(job, getpgrp());
    if had_terminal && status.is_some_and(|status| status.signal() == Some(libc::SIGINT)) {
        let _ = kill_process_group(getpgrp(), Signal::INT);
    }
}

/// Returns false unless the group `from` had it.
fn pass_terminal(from: Pid, to: Pid) -> bool {
    let Ok(terminal) = File::open("/dev/tty") else { return false };
    // From the background, the call would stop us.
    let before = Mask::of([libc::SIGTTOU]).block();
    let is_passed = tcgetpgrp(&terminal) == Ok(from) && tcsetpgrp(&terminal, to).is_ok();
    before.apply();
    is_passed
}
