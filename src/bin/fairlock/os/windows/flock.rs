//! Runs the command of `fairlock flock`.

use std::ffi::OsString;

use fairlock::FileGuard;

use super::caller::Caller;
use super::tethered::run_tethered;
use crate::exit::{Exit, Failure};

pub fn run(argv: &[OsString], _lock: Option<&FileGuard>, caller: Caller) -> Result<Exit, Failure> {
    run_tethered(argv, caller)
}
