//! Runs the command of `fairlock fence`.

use std::ffi::OsString;
use std::os::fd::AsFd;

use super::caller::Caller;
use super::inheriting::run_with;
use crate::exit::{Exit, Failure};
use crate::os::unix::ending::{exit_like, may_have_been_killed};

pub struct Ended {
    pub exit: Exit,
    pub was_signalled: bool,
}

pub fn run(argv: &[OsString], gate: impl AsFd, caller: Caller) -> Result<Ended, Failure> {
    let status = run_with(argv, Some(gate.as_fd()), caller)?;
    Ok(Ended { exit: exit_like(status), was_signalled: may_have_been_killed(status) })
}
