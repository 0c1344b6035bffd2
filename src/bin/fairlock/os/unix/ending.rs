//! How a child has ended, and ending likewise.

use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::mask;
use crate::exit::{self, Exit};

/// What a shell gives for a command that one of the standard signals has ended.
const CODES_FOR_SIGNALS: RangeInclusive<i32> = 129..=159;

/// Whether a signal has ended the child, or a command of its script. What is left is then work, not a daemon.
pub fn may_have_been_killed(status: ExitStatus) -> bool {
    status.code().is_none_or(|code| CODES_FOR_SIGNALS.contains(&code))
}

pub fn exit_by_signal(signal: i32) -> Exit {
    if signal == libc::SIGINT { Exit::Interrupted } else { Exit::Code(128 + signal as u8) }
}

/// As a child ended.
pub fn exit_like(status: ExitStatus) -> Exit {
    match status.signal() {
        Some(signal) => exit_by_signal(signal),
        None => Exit::Code(status.code().map_or(exit::IO, |code| code as u8)),
    }
}

/// Ends the process at once. Whatever must be released has been.
pub fn end(exit: Exit) -> ! {
    fairlock::flush_events();
    if exit == Exit::Interrupted {
        mask::die_by(libc::SIGINT);
    }
    exit_now(exit.code() as u8)
}

/// Ends the process with no exit hooks.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(code.into()) }
}
