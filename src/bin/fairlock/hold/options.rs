//! The options that `fairlock run` and `fairlock acquire` share.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use fairlock::Client;

use super::draw::{self, Draw};
use super::sharing::{Want, Wanted};
use crate::duration;
use crate::exit::{self, Failure};
use crate::log::Verbosity;

// Not a doc comment, which would become the help of both subcommands.
#[derive(clap::Args)]
pub struct Options {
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

    #[command(flatten)]
    draw: Draw,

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
    ///
    /// With =N, such as a build number, the higher N wins, whichever came first. A job whose N is below one that has
    /// had the lock exits with 79 too. Jobs with an N and jobs without leave each other alone.
    #[arg(long, value_name = "N", require_equals = true, value_parser = rank)]
    #[arg(conflicts_with = "also", help_heading = "Waiting")]
    pub supersede: Option<Option<u64>>,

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
    #[arg(long, value_name = "DUR", hide = cfg!(windows), default_value = if cfg!(windows) { "0s" } else { "5s" }, help_heading = "Holding")]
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

    // These are `run`'s alone.
    #[arg(skip)]
    pub pause_limit: Option<Duration>,
    #[arg(skip)]
    pub once_key: Option<String>,
    #[arg(skip)]
    pub key_life: Option<Duration>,
}

fn rank(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| "give a whole number from 0 up, such as a build number".into())
}

pub fn some_time(text: &str) -> Result<Duration, String> {
    let duration = duration::parse(text)?;
    if duration.is_zero() {
        Err("it is zero; give a time, or leave the option out".into())
    } else {
        Ok(duration)
    }
}

/// Refuses what looks like a file of flock(1), since its users would not be excluded. A file that the command names
/// too is what it works on.
pub fn check_name(name: &str, argv: &[OsString]) -> Result<(), Failure> {
    let path = Path::new(name);
    let Ok(file) = path.canonicalize() else { return Ok(()) };
    let is_lock_file = ["lock", ".lck", ".pid"].iter().any(|end| name.ends_with(end)) && !file.is_dir();
    let is_named = |word: &OsString| Path::new(word).canonicalize().is_ok_and(|other| other == file);
    if !path.is_absolute() && !is_lock_file || argv.iter().any(is_named) {
        return Ok(());
    }
    let plain = if name.starts_with('/') { name.trim_matches('/').into() } else { format!("{name}/") };
    let message = format!(
        "{name:?} is a file, and would be taken only as a name, so flock(1) on it would not be excluded; to lock the \
         file use `fairlock flock`, and for the name write {plain:?}"
    );
    Err(Failure::new(exit::BAD_INPUT, message))
}

impl Options {
    pub fn check_names(&self, argv: &[OsString]) -> Result<(), Failure> {
        [&self.name].into_iter().chain(&self.also).try_for_each(|name| check_name(name, argv))
    }

    pub fn check_grace(&self) -> Result<(), Failure> {
        if cfg!(windows) && !self.grace.is_zero() {
            let message =
                "--grace needs Linux or macOS: Windows cannot ask a job to end, so it is killed at once";
            return Err(Failure::new(exit::BAD_INPUT, message));
        }
        Ok(())
    }

    /// Refuses `--supersede 42`, where 42 would be taken for the lock or the command.
    pub fn check_rank(&self) -> Result<(), Failure> {
        let after = std::env::args_os().skip_while(|word| word != "--supersede").nth(1);
        let Some(number) =
            after.and_then(|word| rank(word.to_str()?).ok()).filter(|_| self.supersede == Some(None))
        else {
            return Ok(());
        };
        let message =
            format!("for a rank write --supersede={number}; if that is no rank, write `--` before it");
        Err(Failure::new(exit::BAD_INPUT, message))
    }

    /// NAME comes first.
    pub fn wanted(&self, client: &Client) -> Result<Vec<Wanted>, Failure> {
        let mut wanted = Vec::new();
        let mut seen = HashSet::new();
        let others = self.also.iter().map(|name| (name, Want::Exclusive));
        for (name, want) in [(&self.name, self.want())].into_iter().chain(others) {
            let name = client.mutex(name)?.name().to_owned();
            if !seen.insert(name.clone()) {
                let message = format!("the lock {name:?} is named twice; name it once");
                return Err(Failure::new(exit::BAD_INPUT, message));
            }
            wanted.push(Wanted { name, want });
        }
        draw::check(client, &wanted[0])?;
        Ok(wanted)
    }

    fn want(&self) -> Want {
        self.draw.want().unwrap_or(if self.shared { Want::Shared } else { Want::Exclusive })
    }

    /// The N of `--supersede=N`.
    pub fn rank(&self) -> Option<u64> {
        self.supersede.flatten()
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
