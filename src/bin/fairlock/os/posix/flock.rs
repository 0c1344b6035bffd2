//! Runs the command of `fairlock flock`.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, BorrowedFd};

use fairlock::FileGuard;

use super::caller::Caller;
use super::inheriting::run_with;
use crate::exit::{Exit, Failure};
use crate::os::unix::ending::exit_like;

pub fn run(argv: &[OsString], lock: Option<&FileGuard>, caller: Caller) -> Result<Exit, Failure> {
    // SAFETY: the guard keeps its descriptor open for as long as it is borrowed.
    let lock = lock.map(|guard| unsafe { BorrowedFd::borrow_raw(guard.as_raw_fd()) });
    let status = run_with(argv, lock, caller)?;
    Ok(Exit::Code(exit_like(status).code() as u8))
}
