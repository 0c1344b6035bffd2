//! Runs the command of `fairlock fence`.

use std::ffi::OsString;

use fairlock::Admission;

use super::caller::Caller;
use super::tethered::run_tethered;
use crate::exit::{Exit, Failure};

pub struct Ended {
    pub exit: Exit,
    /// Whether anything that the command started may still be writing. That has been killed.
    pub was_signalled: bool,
}

pub fn run(argv: &[OsString], _gate: &Admission, caller: Caller) -> Result<Ended, Failure> {
    Ok(Ended { exit: run_tethered(argv, caller)?, was_signalled: false })
}
