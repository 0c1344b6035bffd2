//! A job in a process group of its own, at the caller's terminal.
//!
//! It gets the terminal only once it has been stopped for want of that. So a pager in the same pipeline keeps working, and
//! until then the terminal's signals come to us.

use std::fs::File;

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process, kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::os::unix::mask::Mask;

/// Acts on a stop of the job's first process, and returns once that may go on.
pub fn follow_stop(job: Pid, signal: i32) {
    match signal {
        libc::SIGTTIN | libc::SIGTTOU if pass_terminal(getpgrp(), job) => {}
        // The terminal would have stopped all of the caller's group.
        libc::SIGTSTP if pass_terminal(job, getpgrp()) => drop(kill_process_group(getpgrp(), Signal::STOP)),
        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => drop(kill_process(getpid(), Signal::STOP)),
        // Whoever has sent STOP will send CONT, and to the job alone.
        _ => return,
    }
    let _ = kill_process_group(job, Signal::CONT);
}

/// Returns false unless the group `from` had it.
pub fn pass_terminal(from: Pid, to: Pid) -> bool {
    let Ok(terminal) = File::open("/dev/tty") else { return false };
    // From the background, the call would stop us.
    let before = Mask::of([libc::SIGTTOU]).block();
    let is_passed = tcgetpgrp(&terminal) == Ok(from) && tcsetpgrp(&terminal, to).is_ok();
    before.apply();
    is_passed
}
