//! The command line of flock(1).

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use super::codes::{OS_ERROR, USAGE};
use super::size;
use crate::exit::Failure;
use crate::os::program;

/// Lock a file as flock(1) does, but in order of arrival
///
/// The lock is the kernel's, so it excludes every other program that locks the file. Those who wait through fairlock
/// are served in order, and readers cannot starve a writer. Under the name `flock`, as by a link, fairlock runs this.
/// The forms with a DESCRIPTOR need Linux.
#[derive(clap::Parser)]
#[command(version, max_term_width = 100, infer_long_args = true, args_override_self = true)]
#[command(override_usage = "\
fairlock flock [OPTIONS] FILE COMMAND [ARGUMENT]...
       fairlock flock [OPTIONS] FILE -c TEXT
       fairlock flock [OPTIONS] DESCRIPTOR
       fairlock flock [OPTIONS] --fd DESCRIPTOR COMMAND [ARGUMENT]...
       fairlock flock [OPTIONS] --fd DESCRIPTOR -c TEXT")]
#[command(after_help = "\
Examples:
  fairlock flock /tmp/app.lock make install
  (fairlock flock -w 60 9 || exit; make install) 9> /tmp/app.lock

Exit status:
  The command's own code, or 128 plus the signal that ended it. Otherwise:
  1    the lock is busy, or the wait timed out
  64   bad usage
  65   the descriptor cannot be locked
  66   the file cannot be opened
  69   the command cannot be run
  71   the system lacks a resource
  73   the file cannot be made")]
pub struct Args {
    /// Take a shared lock
    #[arg(short, long, overrides_with_all = ["exclusive", "unlock"])]
    pub shared: bool,

    /// Take an exclusive lock, which is the default
    #[arg(short = 'x', short_alias = 'e', long, overrides_with_all = ["shared", "unlock"])]
    exclusive: bool,

    /// Give up the descriptor's lock
    #[arg(short, long, overrides_with_all = ["shared", "exclusive"])]
    #[arg(hide = cfg!(portable))]
    pub unlock: bool,

    /// Fail if a holder or a waiter is in the way
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    nonblock: bool,

    /// Fail after this long
    #[arg(short = 'w', long, alias = "wait", value_name = "SECONDS", allow_hyphen_values = true)]
    #[arg(value_parser = seconds)]
    timeout: Option<f64>,

    /// The exit code for failing by -n or -w
    #[arg(short = 'E', long, value_name = "CODE", default_value = "1", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| text.trim_start().parse::<u8>().map_err(|_| "give 0 to 255"))]
    pub conflict_exit_code: u8,

    /// Keep the descriptor from the command, so that what it leaves running does not hold the lock
    #[arg(short = 'o', long)]
    pub close: bool,

    /// Become the command, in place of waiting for it
    #[arg(short = 'F', long, conflicts_with = "close")]
    #[arg(hide = cfg!(portable))]
    pub no_fork: bool,

    /// Take fcntl(2)'s open file description lock in place of flock(2)
    #[arg(long)]
    #[arg(hide = cfg!(portable))]
    fcntl: bool,

    /// Lock from this byte on; implies --fcntl
    #[arg(long, value_name = "OFFSET", value_parser = size::parse, allow_hyphen_values = true)]
    #[arg(hide = cfg!(portable))]
    pub start: Option<u64>,

    /// Lock this many bytes, or with 0 all the rest; implies --fcntl
    #[arg(long, value_name = "BYTES", value_parser = size::parse, allow_hyphen_values = true)]
    #[arg(hide = cfg!(portable))]
    pub length: Option<u64>,

    /// Lock this open descriptor in place of a FILE, and run the command
    #[arg(long, value_name = "DESCRIPTOR", value_parser = clap::value_parser!(i32).range(0..))]
    #[arg(hide = cfg!(portable))]
    fd: Option<i32>,

    /// With --fd, the command is text for $SHELL
    #[arg(short = 'c', long = "command", requires = "fd")]
    #[arg(hide = cfg!(portable))]
    is_text: bool,

    /// Tell how long the lock took, or why it was not had
    #[arg(long)]
    pub verbose: bool,

    /// A file or directory and then a command, or -c and text for $SHELL; or the number of an open descriptor
    #[arg(required = true, trailing_var_arg = true, value_name = "FILE", value_hint = clap::ValueHint::AnyPath)]
    words: Vec<OsString>,
}

pub enum Target<'a> {
    Descriptor(i32),
    File(&'a OsStr),
}

pub struct Request<'a> {
    pub target: Target<'a>,
    pub command: Option<Vec<OsString>>,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.trim_start().parse().map_err(|_| "give a number of seconds, such as 30 or 0.5")
}

fn shell_command(words: &[OsString]) -> Result<Vec<OsString>, Failure> {
    let [text] = words else {
        return Err(Failure::new(USAGE, "-c takes one argument; put the command in quotes"));
    };
    Ok(program::users_shell(text.clone()))
}

impl Args {
    pub fn request(&self) -> Result<Request<'_>, Failure> {
        if let Some(number) = self.fd {
            let command = if self.is_text { shell_command(&self.words)? } else { self.words.clone() };
            return Ok(Request { target: Target::Descriptor(number), command: Some(command) });
        }
        match &self.words[..] {
            [path, flag, rest @ ..] if flag == "-c" || flag == "--command" => {
                Ok(Request { target: Target::File(path), command: Some(shell_command(rest)?) })
            }
            [path, command @ ..] if !command.is_empty() => {
                Ok(Request { target: Target::File(path), command: Some(command.into()) })
            }
            words => {
                let word = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
                let message =
                    || format!("{word:?} is not the number of a descriptor; after a file, give a command");
                let number = word.trim_start().parse().map_err(|_| Failure::new(USAGE, message()))?;
                Ok(Request { target: Target::Descriptor(number), command: None })
            }
        }
    }

    pub fn is_fcntl(&self) -> bool {
        self.fcntl || self.start.is_some() || self.length.is_some()
    }

    pub fn timeout(&self) -> Result<Option<Duration>, Failure> {
        let timeout = self.timeout.map(|seconds| {
            Duration::try_from_secs_f64(seconds).map_err(|_| {
                Failure::new(
                    OS_ERROR,
                    format!("cannot wait for {seconds:?} seconds; give zero or more, or no -w"),
                )
            })
        });
        timeout.transpose().map(|timeout| if self.nonblock { Some(Duration::ZERO) } else { timeout })
    }
}
