//! `fairlock acquire`: a run that starts no command, and whose supervisor stays behind as the keeper of the hold.

use crate::connection::Connection;
use crate::exit::{self, Failure};
use crate::hold::course::{Course, Work};
use crate::hold::options::Options;
use crate::os::caller::Caller;

/// Wait for a lock, and keep it for later commands
///
/// It waits as `fairlock run` does, leaves a keeper process behind that holds the ticket, and prints KEY=VALUE lines
/// that need no quoting: the variables of `fairlock run`, but for FAIRLOCK_NAME. With those in the environment,
/// `fairlock run` of this lock enters the hold, `fairlock check` checks it and `fairlock release` ends it. If the hold
/// has been lost, all three exit with 76.
///
/// The hold also ends with PID, or at --max-hold. One of the two is required, so that none is forgotten for ever.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  held=$(fairlock acquire deploy --pid $$) || exit; export $held
  fairlock acquire deploy --supersede --max-hold 1h >> \"$GITHUB_ENV\"")]
#[command(mut_arg("max_hold", |limit| limit.help("End the hold after DUR")))]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// Hold the lock for this process, and for all that it starts from now on
    ///
    /// The hold ends when the process does. If the hold is lost, revoked or overdue, they get TERM and then KILL
    /// before the lock passes on. An interactive shell itself is spared.
    #[arg(long, value_name = "PID", help_heading = "Holding", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
}

pub fn main(connection: &Connection, Args { options, pid }: &Args, caller: Caller) -> Result<u8, Failure> {
    if cfg!(portable) {
        return Err(Failure::needs_linux(
            "`fairlock acquire`",
            "put the steps in a script, and give that to `fairlock run`",
        ));
    }
    if pid.is_none() && options.max_hold.is_none() {
        let message = "a hold needs a bound; give --pid PID, as in --pid $$, or --max-hold DUR";
        return Err(Failure::new(exit::BAD_INPUT, message));
    }
    options.check_rank()?;
    Course { connection, options, work: Work::Kept(*pid), caller }.run()
}
