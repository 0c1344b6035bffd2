//! What flock(1) would say.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::args::Args;
use crate::exit::Failure;
use crate::text;

pub fn say(mut stream: impl Write, message: &str) {
    let _ = stream.write_all(format!("flock: {}\n", text::escape(message)).as_bytes());
}

pub fn busy(error: &fairlock::Error, timeout: Option<Duration>, args: &Args) -> Failure {
    let waited = timeout.filter(|timeout| !timeout.is_zero());
    let why =
        waited.map_or(error.to_string(), |time| format!("timed out after {time:?} waiting for the lock"));
    if args.verbose {
        say(io::stderr(), &why);
    }
    Failure::silent(args.conflict_exit_code)
}

pub fn locked(began: Instant, args: &Args) {
    if args.verbose {
        say(io::stdout(), &format!("getting lock took {:.6} seconds", began.elapsed().as_secs_f64()));
    }
}

pub fn executing(program: &OsStr, args: &Args) {
    if args.verbose {
        say(io::stdout(), &format!("executing {}", program.display()));
    }
}
