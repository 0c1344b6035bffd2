//! Exit codes, which scripts depend on, and the failures that lead to them.

use std::io;

use fairlock::ErrorKind;
use serde::{Deserialize, Serialize};

use crate::log;

pub const BAD_INPUT: u8 = 64;
pub const UNREACHABLE: u8 = 69;
pub const IO: u8 = 74;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const DENIED: u8 = 77;
pub const CONFLICT: u8 = 78;
pub const SUPERSEDED: u8 = 79;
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

    pub fn needs_linux(what: &str, instead: &str) -> Self {
        Self::new(BAD_INPUT, format!("{what} needs Linux; {instead}"))
    }

    pub fn io(doing: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let remedy = match error.kind() {
            io::ErrorKind::WouldBlock => "; raise the limit on processes (ulimit -u)",
            io::ErrorKind::OutOfMemory => "; raise the limit on memory (ulimit -v)",
            _ => "",
        };
        Self::new(IO, format!("cannot {doing}: {error}{remedy}"))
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
            ErrorKind::Superseded => SUPERSEDED,
            ErrorKind::AlreadyDone => 0,
            _ => IO,
        };
        Self::new(code, error.to_string())
    }
}

/// How a command that has run another ends.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    /// A code of Windows that a byte cannot hold.
    Wide(i32),
    /// Death by INT, which is how a shell knows to stop its loop.
    Interrupted,
}

impl Exit {
    /// As a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code.into(),
            Self::Wide(code) => code,
            Self::Interrupted => 130,
        }
    }
}

/// Writes to standard output. A reader that has gone, as `head` does, ends the command quietly.
pub fn print(output: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match io::Write::write_all(&mut stdout, output.as_ref()).and_then(|()| io::Write::flush(&mut stdout)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::silent(0)),
        written => written.map_err(|error| Failure::io("write to standard output", error)),
    }
}
