//! The command line. Help, completions and the man page all come from this one definition.

use std::io::{self, Write};
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand};
use fairlock::{Client, ClientBuilder};

use crate::exit::{self, Failure};
use crate::{check, complete, duration, fence, flock, history, release, revoke, run, status};

const EXAMPLES: &str = "\
Examples:
  fairlock run deploy -- ./deploy.sh v42     wait for the lock, then run the job
  fairlock run -n backup ./backup.sh         run only if nobody has the lock
  fairlock flock /tmp/app.lock make          flock(1), in order of arrival
  fairlock status                            see who holds and who waits";

pub const REFERENCE: &str = "\
Addresses:
  (none)                     this user's locks on this machine
  /dir, ./dir, file:///dir   a directory, shared by all who can write it
  postgres://USER@h/DATABASE PostgreSQL, as libpq reads it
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
  79   a later --supersede job took the place in the queue
  124  --max-hold passed
  126  the command cannot be run
  127  the command was not found";

/// Run jobs under a fair lock, on one machine or across many
#[derive(Parser)]
#[command(name = "fairlock", version, max_term_width = 100)]
#[command(after_help = EXAMPLES, after_long_help = format!("{EXAMPLES}\n\n{REFERENCE}"))]
pub struct Cli {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection", next_display_order = 100)]
pub struct Connection {
    /// Where the locks live: a directory, postgres://HOSTS/DATABASE, zk://HOSTS/ROOT or etcd://HOSTS/ROOT
    ///
    /// The default is /var/tmp/fairlock-UID. Another user, a container or a service with a private /var/tmp
    /// gets other locks there.
    #[arg(long, global = true, value_name = "ADDRESS", env = "FAIRLOCK_URL", hide_env_values = true)]
    pub url: Option<String>,

    /// How long to wait for the service before calling it unreachable
    #[arg(long, global = true, value_name = "DUR", default_value = "10s", value_parser = duration::parse)]
    #[arg(allow_hyphen_values = true)]
    pub connect_timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    Run(run::RunArgs),
    Acquire(run::AcquireArgs),
    Release(release::Args),
    Flock(flock::Args),
    Status(status::Args),
    Log(history::Args),
    Revoke(revoke::Args),
    Check(check::Args),
    Fence(fence::Args),
    #[cfg(feature = "postgres")]
    Schema(crate::schema::Args),
    Completions(complete::Args),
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
    args: run::RunArgs,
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
            match error.print().and_then(|()| io::stdout().flush()) {
                _ if error.use_stderr() => Failure::silent(exit::BAD_INPUT),
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                    Failure::io("write to standard output", error)
                }
                _ => Failure::silent(0),
            }
        })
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

impl Connection {
    /// Starts no thread, so it is safe before a fork.
    pub fn builder(&self) -> ClientBuilder {
        self.url
            .as_deref()
            .map_or_else(ClientBuilder::local, Client::builder)
            .connect_timeout(self.connect_timeout)
    }

    /// Warns of an address that gives other locks than it seems to.
    pub fn warn_of_slips(&self) {
        let euid = rustix::process::geteuid().as_raw();
        let sudoer =
            std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse::<u32>().ok()).filter(|&uid| uid != euid);
        match (&self.url, sudoer) {
            (Some(url), _) if url.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("mem:")) => {
                tracing::warn!(
                    "a mem:// lock lives in one process, and excludes nobody else; use a directory"
                )
            }
            (None, Some(uid)) => tracing::warn!(
                "under sudo the locks are in /var/tmp/fairlock-{euid}, and exclude none in /var/tmp/fairlock-{uid}; \
                 choose with --url"
            ),
            _ => {}
        }
    }

    /// A client for reading and revoking, which makes no store.
    pub fn client(&self) -> fairlock::Result<Client> {
        self.warn_of_slips();
        let client = self.builder().build()?;
        if self.url.is_some() && !pollster::block_on(client.has_store())? {
            tracing::warn!(
                "there is no such store: no lock was ever taken at {}; check the address",
                client.address()
            );
        }
        Ok(client)
    }
}
