//! How a child has ended, and ending likewise.

use std::process::ExitStatus;

use crate::exit::{self, Exit};

pub fn exit_like(status: ExitStatus) -> Exit {
    let code = status.code().unwrap_or(exit::IO.into());
    code.try_into().map_or(Exit::Wide(code), Exit::Code)
}

/// Ends the process at once. Whatever must be released has been.
pub fn end(exit: Exit) -> ! {
    fairlock::flush_events();
    std::process::exit(exit.code())
}
