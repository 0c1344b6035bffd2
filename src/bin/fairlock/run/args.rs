//! The options of `fairlock run`, most of which `fairlock acquire` has too.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::sharing::Want;
use crate::exit::{self, Failure};
use crate::log::Verbosity;
use crate::{duration, program};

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
/// before the lock can pass on. A nested run of a lock that an enclosing run holds enters at once.
///
/// Options may stand before or after NAME. Those after COMMAND are the command's.
#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(after_long_help = format!("{EXAMPLES}\n\n{ENVIRONMENT}"))]
pub struct RunArgs {
    #[command(flatten)]
    pub args: Args,

    /// The command and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "shell")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Run TEXT with /bin/sh, in place of a command
    #[arg(short = 'c', long = "command", value_name = "TEXT", conflicts_with = "command")]
    shell: Option<OsString>,

    /// While the service is silent, stop the job for up to DUR in place of ending it
    ///
    /// The job goes on if the service shows in that time that its ticket never ceased to stand. Otherwise it
    /// is killed without running again, and the exit code is 76.
    #[arg(long, value_name = "DUR", help_heading = "Holding")]
    #[arg(value_parser = some_time, allow_hyphen_values = true)]
    pause: Option<Duration>,

    /// Record the hold under KEY, and exit 0 without running if KEY has ended ok before
    ///
    /// Only the last 100 recorded holds of the lock are kept, and so looked at.
    #[arg(long, value_name = "KEY", conflicts_with_all = ["shared", "draw"], help_heading = "The record")]
    once: Option<String>,
}

// Not a doc comment, which would become the help of both subcommands.
#[derive(clap::Args)]
pub struct Args {
    /// The lock, such as deploy/api; a name, not a file
    pub name: String,

    /// Hold the lock alone (the default)
    #[arg(short = 'x', short_alias = 'e', long, group = "mode", help_heading = "Sharing")]
    exclusive: bool,

    /// Hold the lock together with other shared jobs
    ///
    /// An exclusive job that is waiting holds back the shared ones that come after it.
    #[arg(short, long, group = "mode", help_heading = "Sharing")]
    shared: bool,

    /// Let up to N jobs hold the lock, each with its own FAIRLOCK_SLOT
    ///
    /// All jobs in the queue must give the same N, from 1 to 4096. An exclusive job waits for every slot.
    #[arg(long, value_name = "N", groups = ["mode", "draw"], help_heading = "Sharing", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    slots: Option<u32>,

    /// Take one of these members, which no other holder then has, into FAIRLOCK_SLOT
    ///
    /// A member is ASCII letters, digits and _.:@-, and a list has up to 4096 in 32 KiB. Jobs need not give
    /// the same list, and --slots 4 draws from the members 0,1,2,3.
    #[arg(long, value_name = "A,B,...", groups = ["mode", "draw"], help_heading = "Sharing")]
    pool: Option<String>,

    /// Take K slots or members, all at once [default: 1]
    #[arg(
        long,
        value_name = "K",
        requires = "draw",
        help_heading = "Sharing",
        allow_negative_numbers = true
    )]
    take: Option<u32>,

    /// Take this lock too, exclusively; can be repeated
    ///
    /// The locks are taken in the order of their names, so runs cannot deadlock, and none is kept on failure.
    #[arg(long, value_name = "NAME", help_heading = "Sharing")]
    pub also: Vec<String>,

    /// Do not wait: exit 75 if the lock is busy
    #[arg(short, long, aliases = ["nb", "nonblocking"], conflicts_with = "timeout", help_heading = "Waiting")]
    nonblock: bool,

    /// Wait at most DUR, connecting included; then exit 75
    ///
    /// The exit code is 69 if the service did not answer. Zero is the same as --nonblock.
    #[arg(short = 'w', long, alias = "wait", value_name = "DUR", help_heading = "Waiting")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,

    /// Leave the queue with exit 79 if a later --supersede job joins it before this one has started
    #[arg(long, conflicts_with = "also", help_heading = "Waiting")]
    pub supersede: bool,

    /// Exit with N, not 75 or 79, when the lock is busy, the wait times out or is superseded
    #[arg(short = 'E', long, value_name = "N", help_heading = "Waiting", allow_negative_numbers = true)]
    pub conflict_exit_code: Option<u8>,

    /// Start only if this shell text succeeds; else go to the back of the queue
    ///
    /// It runs each time that the job's turn comes, and holds up the queue meanwhile, so keep it short. It
    /// has no input and no terminal, and its output goes to standard error. With --nonblock it gets the
    /// time of --connect-timeout.
    #[arg(long, value_name = "TEXT", help_heading = "Waiting")]
    pub ready: Option<OsString>,

    /// How long the lock outlives a holder that died or was cut off [default: 15s]
    ///
    /// A job whose service falls silent is ended within this time. The service may grant another TTL,
    /// which -v shows. A local directory needs none.
    #[arg(long, value_name = "DUR", help_heading = "Holding")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    pub ttl: Option<Duration>,

    /// Time between TERM and KILL when the job must end
    ///
    /// When the service is silent, the job gets at most a sixth of the TTL.
    #[arg(long, value_name = "DUR", default_value = "5s", help_heading = "Holding")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    pub grace: Duration,

    /// End the job after it has run for DUR, and exit 124
    #[arg(long, value_name = "DUR", help_heading = "Holding")]
    #[arg(value_parser = some_time, allow_hyphen_values = true)]
    pub max_hold: Option<Duration>,

    /// Keep this exclusive hold in the lock's record, and learn from FAIRLOCK_PREVIOUS how the last one ended
    #[arg(long, conflicts_with_all = ["shared", "draw"], help_heading = "The record")]
    record: bool,

    /// Text for `fairlock status` to show with the ticket
    ///
    /// At most 4 KiB. The command itself is not stored, since its arguments may hold secrets.
    #[arg(long, value_name = "TEXT", help_heading = "Messages")]
    pub label: Option<String>,

    /// Explain each step
    #[arg(short, long, conflicts_with = "quiet", help_heading = "Messages")]
    pub verbose: bool,

    /// Show no live line and no warnings, and say nothing of a busy lock
    #[arg(short, long, help_heading = "Messages")]
    pub quiet: bool,

    // These two are `run`'s alone.
    #[arg(skip)]
    pub pause_limit: Option<Duration>,
    #[arg(skip)]
    pub once_key: Option<String>,
}

fn some_time(text: &str) -> Result<Duration, String> {
    let duration = duration::parse(text)?;
    if duration.is_zero() {
        Err("it is zero; give a time, or leave the option out".into())
    } else {
        Ok(duration)
    }
}

impl RunArgs {
    /// The options, and the command's words, of which there is at least one.
    pub fn into_parts(mut self) -> Result<(Args, Vec<OsString>), Failure> {
        self.check_dashes()?;
        let argv = self.shell.map_or(self.command, |text| vec!["/bin/sh".into(), "-c".into(), text]);
        Ok((Args { pause_limit: self.pause, once_key: self.once, ..self.args }, argv))
    }

    /// Refuses `run $UNSET -- program argument`, which would lock the program's name and run its argument.
    fn check_dashes(&mut self) -> Result<(), Failure> {
        let after: Vec<_> = std::env::args_os().skip_while(|word| word != "--").skip(1).collect();
        if after.split_first().is_none_or(|(first, rest)| *first != *self.args.name || rest != self.command) {
            return Ok(());
        }
        if self.command.len() > 1 && self.command[0] == "--" {
            self.command.remove(0);
        } else if !self.command.is_empty()
            && !self.command.iter().any(|word| word == "--")
            && program::find(self.args.name.as_ref()).is_some()
        {
            let name = &self.args.name;
            let message = format!(
                "no NAME stands before `--`, and {name:?} is a program; is a variable empty? For a lock of that \
                 name, write `--` after it too"
            );
            return Err(Failure::new(exit::BAD_INPUT, message));
        }
        Ok(())
    }
}

impl Args {
    /// A file that the command names too is what it works on, and no lock file.
    pub fn warn_of_lock_file(&self, argv: &[OsString]) {
        let path = Path::new(&self.name);
        let Ok(file) = path.canonicalize() else { return };
        let is_named = |word: &OsString| Path::new(word).canonicalize().is_ok_and(|other| other == file);
        if (path.is_absolute() || !file.is_dir()) && !argv.iter().any(is_named) {
            tracing::warn!(
                "{path:?} is taken as a name: the file is not locked, so flock(1) on it is not excluded"
            );
        }
    }

    pub fn want(&self) -> Want {
        let take = self.take.unwrap_or(1);
        match (self.slots, &self.pool) {
            (Some(count), _) => Want::Slots { count, take },
            (_, Some(list)) => Want::Pool { members: list.split(',').map(String::from).collect(), take },
            _ if self.shared => Want::Shared,
            _ => Want::Exclusive,
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.record || self.once_key.is_some()
    }

    /// Zero means not to wait.
    pub fn timeout(&self) -> Option<Duration> {
        if self.nonblock { Some(Duration::ZERO) } else { self.timeout }
    }

    pub fn verbosity(&self) -> Verbosity {
        match (self.verbose, self.quiet) {
            (true, _) => Verbosity::Verbose,
            (_, true) => Verbosity::Quiet,
            _ => Verbosity::Normal,
        }
    }
}
