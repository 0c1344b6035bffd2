//! The command line. Help, completions and the man page all come from this one definition.

use std::io::{self, Write};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

#[cfg(feature = "postgres")]
use crate::commands::schema;
use crate::commands::{
    acquire, check, completions, fence, flock, log, man, release, reserve, revoke, run, status,
};
use crate::connection::Connection;
use crate::exit::{self, Failure};
use crate::log::Verbosity;
use crate::os::caller::Caller;
use crate::os::machine::URL_FILE;

const EXAMPLES: &str = "\
Examples:
  fairlock run deploy -- ./deploy.sh v42     wait for the lock, then run the job
  fairlock run -n backup ./backup.sh         run only if nobody has the lock
  fairlock flock /tmp/app.lock make          flock(1), in order of arrival
  fairlock status                            see who holds and who waits";

const DIRECTORIES: &str = if cfg!(windows) { r"C:\dir, .\dir" } else { "/dir, ./dir, file:///dir" };

/// It follows the addresses of directories.
const REFERENCE: &str = "  \
  postgres://USER@h/DATABASE PostgreSQL, as psql or your framework writes it; also
                             postgresql+DRIVER://, jdbc:postgresql:// and host=h dbname=d
  zk://h1,h2:2181/root       ZooKeeper; zks:// for TLS
  etcd://h1,h2:2379/root     etcd; etcds:// for TLS

Passwords and certificates:
  zk://USER@h/root?password_file=FILE   or password_env=NAME; the same for etcd
  etcds://h/root?ca=FILE                trust this signer, or this very certificate
  etcds://h/root?cert=FILE&key=FILE     show a client certificate; the same for zks://

Durations:
  1.5 (seconds), 500ms, 30s, 5m, 1h30m

Exit status:
  The job's own code, or 128 plus the signal that ended it. Otherwise:
  64   bad input
  69   the service is unreachable
  74   another I/O error
  75   the lock is busy, or the wait timed out
  76   the lock was lost or revoked, or the fence is stale
  77   denied
  78   conflicting use, such as another slot count
  79   a later or higher --supersede job took the place
  124  --max-hold passed
  126  the command cannot be run
  127  the command was not found";

fn long_epilogue() -> String {
    format!(
        "{EXAMPLES}

Addresses:
  (none)                     the address in {URL_FILE}, or else this user's locks here
  {DIRECTORIES:26} a directory, shared by all who can write it
{REFERENCE}"
    )
}

/// Run jobs under a fair lock, on one machine or across many
#[derive(Parser)]
#[command(name = "fairlock", version, max_term_width = 100)]
#[command(after_help = EXAMPLES, after_long_help = long_epilogue())]
pub struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    #[command(hide = cfg!(portable))]
    Acquire(acquire::Args),
    Release(release::Args),
    Reserve(reserve::Args),
    Flock(flock::Args),
    Status(status::Args),
    Log(log::Args),
    Revoke(revoke::Args),
    Check(check::Args),
    Fence(fence::Args),
    #[cfg(feature = "postgres")]
    Schema(schema::Args),
    Completions(completions::Args),
    /// Print the man page
    #[command(after_help = "Example:\n  fairlock man > /usr/local/share/man/man1/fairlock.1")]
    Man,
}

/// The commonest call by itself, which spares it the time to set up every other subcommand.
#[derive(Parser)]
struct PlainRun {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    args: run::Args,
}

impl Cli {
    pub fn read() -> Result<Self, Failure> {
        if std::env::args_os().nth(1).is_some_and(|word| word == "run")
            && let Ok(PlainRun { connection, args }) = PlainRun::try_parse_from(std::env::args_os().skip(1))
        {
            return Ok(Self { connection, command: Command::Run(args) });
        }
        Self::try_parse().map_err(|mut error| {
            if lacks_subcommand(&error) {
                let tip = "to run a command under a lock, use 'fairlock run [OPTIONS] NAME COMMAND', or \
                           'fairlock flock' with the arguments of flock(1)";
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            hide_addresses(&mut error);
            match error.print().and_then(|()| io::stdout().flush()) {
                _ if error.use_stderr() => Failure::silent(exit::BAD_INPUT),
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                    Failure::io("write to standard output", error)
                }
                _ => Failure::silent(0),
            }
        })
    }

    pub fn dispatch(self, caller: Caller) -> Result<u8, Failure> {
        let Self { connection, command } = self;
        if !matches!(command, Command::Run(_) | Command::Acquire(_) | Command::Flock(_)) {
            crate::log::init(Verbosity::Normal);
        }
        match command {
            Command::Run(args) => run::main(&connection, args, caller),
            Command::Acquire(args) => acquire::main(&connection, &args, caller),
            Command::Flock(args) => Ok(flock::main(connection.url.as_deref(), &args, caller)),
            Command::Release(args) => release::main(&connection, &args),
            Command::Reserve(args) => reserve::main(&connection, &args),
            Command::Log(args) => log::main(&connection, &args),
            Command::Status(args) => status::main(&connection, &args),
            Command::Revoke(args) => revoke::main(&connection, &args),
            Command::Check(args) => check::main(&connection, &args),
            Command::Fence(args) => fence::main(&args, caller),
            Command::Completions(args) => completions::main(connection, &args, Self::command()),
            #[cfg(feature = "postgres")]
            Command::Schema(args) => schema::main(&args, &connection),
            Command::Man => man::main(&Self::command()),
        }
    }
}

/// An address that was given without `--url` may have a password.
fn hide_addresses(error: &mut clap::Error) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        if let Some(ContextValue::String(word)) = error.get(kind)
            && (word.contains("://") || word.contains("password="))
        {
            error.insert(kind, ContextValue::String("ADDRESS".into()));
            let tip = "give an address with --url, or in FAIRLOCK_URL";
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
    }
}

/// Whether it looks like a call of flock(1), which has no subcommands.
fn lacks_subcommand(error: &clap::Error) -> bool {
    match error.kind() {
        ErrorKind::InvalidSubcommand => true,
        ErrorKind::UnknownArgument => {
            !std::env::args_os().skip(1).any(|word| word.to_str().is_some_and(Command::has_subcommand))
        }
        _ => false,
    }
}
