//! `fairlock run`.

use std::ffi::OsString;
use std::time::Duration;

use crate::connection::Connection;
use crate::exit::{self, Failure};
use crate::hold::course::{Course, Work};
use crate::hold::options::{Options, some_time};
use crate::os::caller::Caller;
use crate::os::program;

const USAGE: &str = "\
fairlock run [OPTIONS] <NAME> [--] <COMMAND> [ARG]...
       fairlock run [OPTIONS] <NAME> -c <TEXT>";

const EXAMPLES: &str = "\
Examples:
  fairlock run deploy -- ./deploy.sh v42
  fairlock run -n -q -E 0 backup ./backup.sh
  fairlock run --url zk://a,b,c/locks -w 10m --label v42 db/migrate ./migrate
  fairlock run --slots 4 gpu -c 'CUDA_VISIBLE_DEVICES=$FAIRLOCK_SLOT ./train'";

const ENVIRONMENT: &str = "\
The command's environment:
  FAIRLOCK_NAME      NAME, without a slash at either end
  FAIRLOCK_FENCE     a number that rises with each exclusive grant of NAME; see `fairlock fence`
  FAIRLOCK_TICKET    the ticket's id, for `fairlock revoke` and `fairlock release`
  FAIRLOCK_SLOT      with --slots or --pool, the members that no other holder has, joined by commas
  FAIRLOCK_PREVIOUS  with --record or --once: none, ok, failed or interrupted
  FAIRLOCK_HELD      opaque; lets a nested `fairlock run` or `fairlock check` find this run";

/// Wait for a lock, then run a command while holding it
///
/// Jobs get the lock in the order in which they asked for it. The command keeps its arguments, streams and
/// terminal, and its exit code becomes that of fairlock.
///
/// If the lock is lost or revoked, or fairlock is killed, the command and all that it started are ended
/// before the lock can pass on. On Linux, a nested run of a lock that an enclosing run holds enters that
/// hold, and waits only for other runs inside it.
///
/// What the command leaves running is ended too if it is killed, or exits with a code from 129 to 159.
///
/// Options may stand before or after NAME. Those after COMMAND are the command's.
#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(after_long_help = format!("{EXAMPLES}\n\n{ENVIRONMENT}"))]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The command and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "shell")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Run TEXT with /bin/sh, or on Windows with cmd, in place of a command
    #[arg(short = 'c', long = "command", value_name = "TEXT", conflicts_with = "command")]
    shell: Option<OsString>,

    /// While the service is silent, stop the job for up to DUR in place of ending it
    ///
    /// The job goes on if the service shows in that time that its ticket never ceased to stand. Otherwise it
    /// is killed without running again, and the exit code is 76.
    #[arg(long, value_name = "DUR", help_heading = "Holding", hide = cfg!(portable))]
    #[arg(value_parser = some_time, allow_hyphen_values = true)]
    pause: Option<Duration>,

    /// Record the hold under KEY, and exit 0 without running if KEY has ended ok before
    ///
    /// The key is kept until `fairlock log NAME --forget KEY`.
    #[arg(long, value_name = "KEY", conflicts_with_all = ["shared", "draw"], help_heading = "The record")]
    once: Option<String>,

    /// Keep the key of --once only for DUR after the job has ended
    #[arg(long, value_name = "DUR", requires = "once", help_heading = "The record")]
    #[arg(value_parser = some_time, allow_hyphen_values = true)]
    remember: Option<Duration>,
}

pub fn main(connection: &Connection, mut args: Args, caller: Caller) -> Result<u8, Failure> {
    args.check_dashes()?;
    if cfg!(portable) && args.pause.is_some() {
        return Err(Failure::needs_linux("--pause", "give a longer --ttl to ride out an outage"));
    }
    args.options.check_rank()?;
    let argv = args.shell.map_or(args.command, program::shell);
    let mut options = args.options;
    options.pause_limit = args.pause;
    options.once_key = args.once;
    options.key_life = args.remember;
    Course { connection, options: &options, work: Work::Command(argv), caller }.run()
}

impl Args {
    /// Refuses `run $UNSET -- program argument`, which would lock the program's name and run its argument.
    fn check_dashes(&mut self) -> Result<(), Failure> {
        let after: Vec<_> = std::env::args_os().skip_while(|word| word != "--").skip(1).collect();
        if after
            .split_first()
            .is_none_or(|(first, rest)| *first != *self.options.name || rest != self.command)
        {
            return Ok(());
        }
        if self.command.len() > 1 && self.command[0] == "--" {
            self.command.remove(0);
        } else if !self.command.is_empty()
            && !self.command.iter().any(|word| word == "--")
            && program::find(self.options.name.as_ref()).is_some()
        {
            let name = &self.options.name;
            let message = format!(
                "no NAME stands before `--`, and {name:?} is a program; is a variable empty? For a lock of that \
                 name, write `--` after it too"
            );
            return Err(Failure::new(exit::BAD_INPUT, message));
        }
        Ok(())
    }
}
