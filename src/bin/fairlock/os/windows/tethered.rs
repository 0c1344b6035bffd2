//! Running a command under a file's lock. The lock goes with this process, so the command is made to go too.

use std::ffi::OsString;

use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;

use super::caller::Caller;
use super::family::{self, Family};
use super::{ending, program};
use crate::exit::{Exit, Failure};

pub fn run_tethered(argv: &[OsString], caller: Caller) -> Result<Exit, Failure> {
    /// The command has Ctrl-C from the console, and may need the lock to clean up.
    extern "system" fn carry_on(_event: u32) -> i32 {
        1
    }
    // SAFETY: the handler is a plain function.
    unsafe { SetConsoleCtrlHandler(Some(carry_on), 1) };
    let mut family = Family::new().map_err(|error| Failure::io("prepare for the command", error))?;
    let mut child =
        family.spawn(&mut caller.command(argv)).map_err(|error| program::cannot_run(&argv[0], &error))?;
    let status = child.wait().map_err(|error| Failure::io("wait for the command", error))?;
    if family::may_have_been_killed(status) {
        family.kill_and_wait();
    }
    family.let_go();
    Ok(ending::exit_like(status))
}
