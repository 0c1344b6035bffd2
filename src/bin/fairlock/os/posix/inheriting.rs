//! Running a command that inherits a file's lock, and so keeps it if we are killed.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;

use super::caller::Caller;
use super::family::heirloom;
use crate::exit::Failure;
use crate::os::unix::program;

pub fn run_with(
    argv: &[OsString],
    lock: Option<BorrowedFd<'_>>,
    caller: Caller,
) -> Result<ExitStatus, Failure> {
    let _inherited =
        lock.map(heirloom).transpose().map_err(|error| Failure::io("start the command", error))?;
    caller.command(argv).status().map_err(|error| program::cannot_run(&argv[0], &error))
}
