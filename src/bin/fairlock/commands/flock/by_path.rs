//! Locking a file on macOS and Windows, and running the command.

use std::time::Instant;

use fairlock::ErrorKind;
use fairlock::blocking::FileLock;

use super::args::{Args, Target};
use super::codes::{CANNOT_OPEN, CANNOT_RUN};
use super::report;
use crate::exit::Failure;
use crate::os::caller::Caller;
use crate::os::{ending, flock};

pub fn lock_and_run(url: Option<&str>, args: &Args, caller: Caller) -> Result<u8, Failure> {
    let request = args.request()?;
    let (path, command) = match request.target {
        Target::File(path) => (path, request.command.unwrap_or_default()),
        Target::Descriptor(number) => return refuse(&format!("a lock on the descriptor {number}")),
    };
    let options = [
        (args.unlock, "--unlock"),
        (args.no_fork, "--no-fork"),
        (args.is_fcntl(), "--fcntl, --start or --length"),
    ];
    if let Some((_, option)) = options.iter().find(|(is_given, _)| *is_given) {
        return refuse(option);
    }

    crate::os::tethered::become_deputy()?;
    let mut lock = FileLock::new(path);
    if let Some(url) = url {
        lock = lock.queue_at(url);
    }
    let mut request = lock.lock();
    if args.shared {
        request = request.shared();
    }
    let timeout = args.timeout()?;
    if let Some(timeout) = timeout {
        request = request.timeout(timeout);
    }
    let began = Instant::now();
    let guard = request.wait().map_err(|error| match error.kind() {
        ErrorKind::Busy => report::busy(&error, timeout, args),
        _ => Failure::new(CANNOT_OPEN, error.to_string()),
    })?;
    // This closes the queue's client.
    fairlock::prepare_to_exit();
    report::locked(began, args);

    report::executing(&command[0], args);
    let exit = flock::run(&command, (!args.close).then_some(&guard), caller);
    // To drop the guard would take the lock from whatever the command has left running.
    ending::end(exit.map_err(|failure| Failure { code: CANNOT_RUN, ..failure })?)
}

fn refuse(what: &str) -> Result<u8, Failure> {
    Err(Failure::needs_linux(what, "give a file and a command"))
}
