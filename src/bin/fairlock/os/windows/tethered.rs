//! Running a command under a file's lock.
//!
//! Windows ends a lock with the process that took it, and no command can inherit one. So the process that the user has started
//! takes none. It is only a *front*, and runs this program again as its *deputy*. When the front is killed, the deputy keeps the
//! lock until it has ended the command.

use std::ffi::OsString;
use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, RawHandle};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};

use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, INFINITE, WaitForSingleObject};

use super::caller::Caller;
use super::family::{self, Family};
use super::{ending, program};
use crate::exit::{Exit, Failure};
use crate::os::killing::kill_and_wait;

/// In a deputy, the handle of its front.
const FRONT: &str = "FAIRLOCK_FRONT";

/// The command's, from its start until its end has been dealt with.
static FAMILY: Mutex<Option<Family>> = Mutex::new(None);

fn lock_family() -> MutexGuard<'static, Option<Family>> {
    FAMILY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call it before the lock is taken. It returns only in the deputy.
pub fn become_deputy() -> Result<(), Failure> {
    let failed = |error| Failure::io("start the process that takes the lock", error);
    match std::env::var(FRONT).ok().and_then(|handle| handle.parse().ok()) {
        Some(front) => std::thread::Builder::new().spawn(move || end_with(front)).map(drop).map_err(failed),
        None => ending::end(ending::exit_like(run_deputy().map_err(failed)?)),
    }
}

fn run_deputy() -> io::Result<ExitStatus> {
    // SAFETY: this handle is never closed.
    let front = family::heirloom(unsafe { BorrowedHandle::borrow_raw(GetCurrentProcess()) })?;
    let mut deputy = Command::new(std::env::current_exe()?);
    deputy.args(std::env::args_os().skip(1)).env(FRONT, front.as_raw_handle().addr().to_string());
    outlast_interrupts();
    // If we are killed in the middle of this, the deputy is not left half born.
    family::tie_children()?;
    let mut deputy = deputy.spawn()?;
    family::untie_children();
    deputy.wait()
}

fn end_with(front: usize) {
    // SAFETY: the call checks the handle.
    if unsafe { WaitForSingleObject(front as RawHandle, INFINITE) } != WAIT_OBJECT_0 {
        return;
    }
    // While we have this, no command can start.
    let mut family = lock_family();
    family.iter_mut().for_each(kill_and_wait);
    std::process::exit(family::KILLED.cast_signed())
}

/// A child has Ctrl-C from the console, and may need the lock to clean up.
fn outlast_interrupts() {
    extern "system" fn carry_on(_event: u32) -> i32 {
        1
    }
    // SAFETY: the handler is a plain function.
    unsafe { SetConsoleCtrlHandler(Some(carry_on), 1) };
}

pub fn run_tethered(argv: &[OsString], caller: Caller) -> Result<Exit, Failure> {
    outlast_interrupts();
    let family = Family::new().map_err(|error| Failure::io("prepare for the command", error))?;
    let started = lock_family().insert(family).spawn(caller.command(argv).env_remove(FRONT));
    let mut child = started.map_err(|error| program::cannot_run(&argv[0], &error))?;
    let status = child.wait().map_err(|error| Failure::io("wait for the command", error))?;
    let mut family = lock_family();
    if family::may_have_been_killed(status) {
        family.iter_mut().for_each(kill_and_wait);
    }
    family.take().into_iter().for_each(Family::let_go);
    Ok(ending::exit_like(status))
}
