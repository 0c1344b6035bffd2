//! Locking a file or a descriptor on Linux, and running the command.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::io;
use std::time::{Duration, Instant};

use fairlock::ErrorKind;
use fairlock::blocking::FileLock;

use super::args::{Args, Target};
use super::codes::{BAD_DESCRIPTOR, CANNOT_MAKE, CANNOT_OPEN, CANNOT_RUN, OS_ERROR};
use super::report;
use crate::exit::Failure;
use crate::os::caller::Caller;
use crate::os::descriptor::{Access, ByteRange, Descriptor};
use crate::os::flock::{become_command, is_out_of_locks, is_shortage};
use crate::os::{ending, program};

/// How often to try for the lock when no thread can be had to wait for it.
const POLL: Duration = Duration::from_millis(20);

pub fn lock_and_run(url: Option<&str>, args: &Args, caller: Caller) -> Result<u8, Failure> {
    let request = args.request()?;
    let file = match request.target {
        Target::Descriptor(number) => lock_descriptor(number, url, args, caller)?,
        Target::File(path) => lock_file(path, url, args)?,
    };
    match request.command {
        Some(command) => run(&file, &command, args, caller),
        None => Ok(0),
    }
}

fn lock_descriptor(
    number: i32,
    url: Option<&str>,
    args: &Args,
    caller: Caller,
) -> Result<Descriptor, Failure> {
    let closed = || Failure::new(BAD_DESCRIPTOR, format!("descriptor {number} is not open"));
    let file = Descriptor::inherited(number).filter(|_| !caller.had_closed(number)).ok_or_else(closed)?;
    lock(&file, url, args)?;
    Ok(file)
}

fn lock_file(path: &OsStr, url: Option<&str>, args: &Args) -> Result<Descriptor, Failure> {
    let needs_to_write = range(args).is_some() && !args.shared && !args.unlock;
    let mut file = open(path, if needs_to_write { Access::Write } else { Access::Read })?;
    match lock(&file, url, args) {
        // NFS gives an exclusive lock only to a writer.
        Err(failure) if failure.code == BAD_DESCRIPTOR && failure.message.is_some() && !args.shared => {
            file = open(path, Access::ReadAndWrite).map_err(|_| failure)?;
            lock(&file, url, args)?;
        }
        locked => locked?,
    }
    Ok(file)
}

fn open(path: &OsStr, access: Access) -> Result<Descriptor, Failure> {
    Descriptor::open(path, access).map_err(|error| {
        let code = match error.kind() {
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::StorageFull => CANNOT_MAKE,
            _ if is_shortage(&error) => OS_ERROR,
            _ => CANNOT_OPEN,
        };
        Failure::new(code, format!("cannot open {path:?} to lock it: {error}"))
    })
}

fn lock(file: &Descriptor, url: Option<&str>, args: &Args) -> Result<(), Failure> {
    let timeout = args.timeout()?;
    let began = Instant::now();
    if args.unlock {
        let failed = |error| Failure::new(BAD_DESCRIPTOR, format!("cannot unlock the file: {error}"));
        file.unlock(range(args)).map_err(failed)?;
    } else if let Err(error) = wait(file, url, args, timeout) {
        if error.kind() == ErrorKind::Busy {
            return Err(report::busy(&error, timeout, args));
        }
        let is_systems = cause(&error).is_some_and(|cause| is_shortage(cause) || is_out_of_locks(cause));
        return Err(Failure::new(if is_systems { OS_ERROR } else { BAD_DESCRIPTOR }, error.to_string()));
    }
    report::locked(began, args);
    Ok(())
}

/// Many scripts go on whatever the exit code, so a limit on threads or descriptors must not end the wait.
fn wait(
    file: &Descriptor,
    url: Option<&str>,
    args: &Args,
    timeout: Option<Duration>,
) -> fairlock::Result<()> {
    let began = Instant::now();
    loop {
        let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        let mut request = FileLock::lock_open(file.handle());
        if args.shared {
            request = request.shared();
        }
        if let Some(range) = range(args) {
            request = request.range(range.start, range.length);
        }
        if let Some(url) = url {
            request = request.queue_at(url);
        }
        if let Some(left) = left {
            request = request.timeout(left);
        }
        match request.wait() {
            Err(error) if cause(&error).is_some_and(is_shortage) && left != Some(Duration::ZERO) => {
                std::thread::sleep(POLL)
            }
            taken => return taken,
        }
    }
}

fn cause(error: &fairlock::Error) -> Option<&io::Error> {
    error.source()?.downcast_ref()
}

fn run(file: &Descriptor, argv: &[OsString], args: &Args, caller: Caller) -> Result<u8, Failure> {
    report::executing(&argv[0], args);
    if args.close {
        file.keep_from_commands().map_err(|error| Failure::io("close the file", error))?;
    }
    caller.restore_streams();
    let mut command = caller.with_child_signal().command(argv);
    let ended = if args.no_fork { Err(become_command(&mut command)) } else { command.status() };
    ended.map(|status| ending::exit_like(status).code() as u8).map_err(|error| Failure {
        code: if is_shortage(&error) { OS_ERROR } else { CANNOT_RUN },
        ..program::cannot_run(&argv[0], &error)
    })
}

/// The bytes to lock with fcntl(2). Without them, the lock is flock(2).
fn range(args: &Args) -> Option<ByteRange> {
    args.is_fcntl().then(|| ByteRange { start: args.start.unwrap_or(0), length: args.length.unwrap_or(0) })
}
