//! `fairlock flock`. Scripts written for flock(1) depend on its exit codes, and on who has the descriptor.
//!
//! Nothing is supervised or unlocked here: the lock lasts until the last process that has the file closes it.

mod args;
#[cfg_attr(portable, expect(dead_code))]
mod codes;
#[cfg_attr(portable, path = "by_path.rs")]
mod locking;
mod report;
mod size;

use std::env::consts::EXE_SUFFIX;
use std::io;
use std::path::Path;

pub use args::Args;
use clap::{CommandFactory, FromArgMatches};

use self::codes::USAGE;
use self::locking::lock_and_run;
use self::report::say;
use crate::exit::Failure;
use crate::log;
use crate::os::caller::Caller;

/// Runs under the name `flock`, and spares a plain `fairlock flock` the time to set up every other subcommand.
pub fn drop_in(caller: Caller) -> Option<u8> {
    let mut words = std::env::args_os().peekable();
    let is_link = Path::new(words.peek()?).file_name() == Some(format!("flock{EXE_SUFFIX}").as_ref());
    if !is_link && words.nth(1)? != "flock" {
        return None;
    }
    let words = (!is_link).then(|| "flock".into()).into_iter().chain(words);
    let matches = Args::command().display_name("flock from fairlock").try_get_matches_from(words);
    match matches.and_then(|matches| Args::from_arg_matches(&matches)) {
        Ok(args) => Some(main(None, &args, caller)),
        Err(error) if is_link => {
            let _ = error.print();
            Some(if error.use_stderr() { USAGE } else { 0 })
        }
        // It may have the options of every subcommand.
        Err(_) => None,
    }
}

pub fn main(url: Option<&str>, args: &Args, caller: Caller) -> u8 {
    if args.verbose {
        log::divert(|message| say(io::stderr(), message));
        log::init(log::Verbosity::Normal);
    }
    lock_and_run(url, args, caller).unwrap_or_else(|Failure { code, message }| {
        message.iter().for_each(|message| say(io::stderr(), message));
        code
    })
}
