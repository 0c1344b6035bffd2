//! Exit codes, which scripts depend on, and the failures that lead to them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use fairlock::ErrorKind;

use crate::log;

pub const BAD_INPUT: u8 = 64;
pub const UNREACHABLE: u8 = 69;
pub const IO: u8 = 74;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const DENIED: u8 = 77;
pub const CONFLICT: u8 = 78;
pub const OVERDUE: u8 = 124;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

#[derive(Debug)]
pub struct Failure {
    pub code: u8,
    pub message: Option<String>,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }

    pub fn silent(code: u8) -> Self {
        Self { code, message: None }
    }

    pub fn io(doing: &str, error: impl Into<io::Error>) -> Self {
        Self::new(IO, format!("cannot {doing}: {}", error.into()))
    }

    pub fn cannot_run(program: &OsStr, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound if program.as_encoded_bytes().contains(&b' ') => Self::new(
                NOT_FOUND,
                format!(
                    "cannot run {program:?}: command not found; if it is shell text, put `sh -c` before it"
                ),
            ),
            io::ErrorKind::NotFound => {
                Self::new(NOT_FOUND, format!("cannot run {program:?}: command not found"))
            }
            _ => Self::new(CANNOT_RUN, format!("cannot run {program:?}: {error}")),
        }
    }

    /// Prints the message, and returns the code.
    pub fn report(self) -> u8 {
        self.message.as_deref().into_iter().for_each(log::say);
        self.code
    }
}

impl From<fairlock::Error> for Failure {
    fn from(error: fairlock::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidInput => BAD_INPUT,
            ErrorKind::Unreachable => UNREACHABLE,
            ErrorKind::Busy => BUSY,
            ErrorKind::Lost | ErrorKind::Revoked | ErrorKind::Stale => LOST,
            ErrorKind::Denied => DENIED,
            ErrorKind::Conflict => CONFLICT,
            _ => IO,
        };
        Self::new(code, error.to_string())
    }
}

/// A child's status as a shell would report it.
pub fn code_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(IO, |code| code as u8)
}

/// Writes to standard output. A reader that has gone, as `head` does, ends the command quietly.
pub fn print(output: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match io::Write::write_all(&mut stdout, output.as_ref()).and_then(|()| io::Write::flush(&mut stdout)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::silent(0)),
        written => written.map_err(|error| Failure::io("write to standard output", error)),
    }
}
