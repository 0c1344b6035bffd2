//! Running a command that inherits a file's lock, and so keeps it if we are killed.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;

use super::caller::Caller;
use crate::exit::Failure;
use crate::os::unix::program;

fn run_with(argv: &[OsString], lock: Option<BorrowedFd<'_>>, caller: Caller) -> Result<ExitStatus, Failure> {
    // Unlike ours, this descriptor survives exec.
    let _inherited =
        lock.map(rustix::io::dup).transpose().map_err(|error| Failure::io("start the command", error))?;
    caller.command(argv).status().map_err(|error| program::cannot_run(&argv[0], &error))
}

pub mod fenced {
    use std::os::fd::AsFd;

    use super::{Caller, Failure, OsString, run_with};
    use crate::exit::Exit;
    use crate::os::unix::ending::exit_like;

    pub struct Ended {
        pub exit: Exit,
        pub was_signalled: bool,
    }

    pub fn run(argv: &[OsString], gate: impl AsFd, caller: Caller) -> Result<Ended, Failure> {
        let status = run_with(argv, Some(gate.as_fd()), caller)?;
        Ok(Ended { exit: exit_like(status), was_signalled: status.code().is_none() })
    }
}

pub mod flock {
    use std::os::fd::{AsRawFd, BorrowedFd};

    use fairlock::FileGuard;

    use super::{Caller, Failure, OsString, run_with};
    use crate::exit::Exit;
    use crate::os::unix::ending::exit_like;

    pub fn run(argv: &[OsString], lock: Option<&FileGuard>, caller: Caller) -> Result<Exit, Failure> {
        // SAFETY: the guard keeps its descriptor open for as long as it is borrowed.
        let lock = lock.map(|guard| unsafe { BorrowedFd::borrow_raw(guard.as_raw_fd()) });
        let status = run_with(argv, lock, caller)?;
        Ok(Exit::Code(exit_like(status).code() as u8))
    }
}
