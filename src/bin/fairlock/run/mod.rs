//! `fairlock run`: wait for the locks, watch over the job, release.
//!
//! From the job's start until [`hold::watch`] returns, nothing may drop a guard or return early.

mod args;
mod enclose;
mod entries;
mod grant;
mod hold;
mod keep;
mod live;
pub mod nest;
mod pause;
mod sharing;
mod wait;

use std::ffi::OsString;
use std::time::Duration;

use args::Args;
pub use args::RunArgs;
use enclose::NestListener;
use fairlock::{Client, ErrorKind, Outcome};
use grant::Grant;
pub use keep::AcquireArgs;
use keep::Keeper;
use nest::Chain;
use pause::Pausable;
use tokio::time::timeout;

use crate::args::Connection;
use crate::exit::{self, Exit, Failure};
use crate::log;
use crate::os::caller::Caller;
use crate::os::tree::{self, Sweep};
use crate::supervise::{self, Forked, Orphaned, Role, Supervisor, TicketId};

/// How long the service gets to take back a waiter's ticket, or to end the session.
const FAREWELL: Duration = Duration::from_secs(1);
/// The same, for a service that has already failed to answer.
const HASTY_FAREWELL: Duration = Duration::from_millis(50);
/// How long the supervisor stays, after the command has returned, to end the session on a service that is away.
const LINGER: Duration = Duration::from_secs(120);

/// Why no job was started.
enum Refusal {
    CalledOff(Exit),
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct Ending {
    exit: Exit,
    /// How long to spend on closing the session.
    farewell: Duration,
    /// The fence of a grant whose release is not confirmed.
    unconfirmed: Option<u64>,
}

/// What the locks are taken for.
enum Work {
    Job(Vec<OsString>),
    /// With the process that the hold is tied to.
    Keep(Option<i32>),
}

impl Work {
    fn argv(&self) -> &[OsString] {
        if let Self::Job(argv) = self { argv } else { &[] }
    }

    /// The process that our tickets name: the one to signal in order to end the hold.
    fn owner(&self, supervisor: &Supervisor) -> u32 {
        if let Self::Job(_) = self { supervisor.front().unsigned_abs() } else { std::process::id() }
    }
}

pub fn main(connection: &Connection, args: RunArgs, caller: Caller) -> Result<u8, Failure> {
    let (args, argv) = args.into_parts()?;
    start(connection, &args, &Work::Job(argv), caller)
}

pub fn acquire(connection: &Connection, args: &AcquireArgs, caller: Caller) -> Result<u8, Failure> {
    args.check_bound()?;
    start(connection, &args.args, &Work::Keep(args.pid), caller)
}

fn start(connection: &Connection, args: &Args, work: &Work, caller: Caller) -> Result<u8, Failure> {
    log::init(args.verbosity());
    match supervise::split(caller, work.argv(), !args.quiet)? {
        Role::Front(front) => front.attend().unwrap_or_else(|orphaned| tidy(connection, orphaned)).now(),
        Role::Supervisor(forked) => runtime()?.block_on(Box::pin(supervise(forked, connection, args, work))),
    }
}

pub fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Failure::io("start the event loop", error))
}

async fn supervise(forked: Forked, connection: &Connection, args: &Args, work: &Work) -> Result<u8, Failure> {
    let mut chain = Chain::inherited();
    if let Work::Keep(_) = work {
        chain.forget_ended_keepers();
    }
    let mut supervisor =
        Supervisor::new(forked, chain.pids()).map_err(|error| Failure::io("start the supervisor", error))?;
    connection.warn_of_slips();
    args.warn_of_lock_file(work.argv());
    let builder = connection.builder().owner_pid(work.owner(&supervisor));
    let client = args.ttl.into_iter().fold(builder, |builder, ttl| builder.ttl(ttl)).build();
    let ran = match &client {
        Ok(client) => run(&mut supervisor, client, &chain, connection, args, work).await,
        Err(error) => Err(error.clone().into()),
    };
    let Ending { exit, farewell, unconfirmed } = match ran {
        Ok(ending) => ending,
        Err(refusal) => {
            clear_up(&mut supervisor).await;
            let (exit, farewell) = explain(refusal, args);
            Ending { exit, farewell, unconfirmed: None }
        }
    };
    let recording = unconfirmed.filter(|_| args.is_recorded()).map(|fence| (&*args.name, fence));
    if let Ok(client) = client
        && (recording.is_some() || !matches!(timeout(farewell, client.close()).await, Ok(Ok(()))))
        && client.address().contains("://")
        && supervisor.detach(exit)
    {
        linger(&mut supervisor, &client, recording).await;
    }
    supervisor.exit(exit)
}

/// A service that comes back gives its sessions a fresh TTL, for which our tickets would block the queue. A grant
/// that is `recording` its outcome needs the session until its ticket has gone.
async fn linger(supervisor: &mut Supervisor, client: &Client, recording: Option<(&str, u64)>) {
    let is_silent = |error: &fairlock::Error| error.kind() == ErrorKind::Unreachable;
    let close = async {
        while let Some((name, fence)) = recording
            && client.is_current(name, fence).await.unwrap_or_else(|error| is_silent(&error))
        {
            tokio::time::sleep(FAREWELL / 10).await;
        }
        while client.close().await.is_err_and(|error| is_silent(&error)) {
            tokio::time::sleep(FAREWELL / 10).await;
        }
    };
    tokio::select! {
        _ = timeout(LINGER, close) => {}
        () = next_signal(supervisor) => {}
    }
}

async fn next_signal(supervisor: &mut Supervisor) {
    supervisor.signal = None;
    while supervisor.signal.is_none() {
        supervisor.step().await;
    }
}

async fn run(
    supervisor: &mut Supervisor,
    client: &Client,
    chain: &Chain,
    connection: &Connection,
    args: &Args,
    work: &Work,
) -> Result<Ending, Refusal> {
    let listener = NestListener::open().map_err(|error| Failure::io("listen for nested runs", error))?;
    let mut pausable = if chain.pids().is_empty() { None } else { Pausable::announce() };
    let process = if let Work::Keep(Some(pid)) = work { Some(keep::find(*pid)?) } else { None };
    let (process, owner) = (process.as_ref(), work.owner(supervisor));
    let grant = tokio::select! {
        biased;
        () = keep::ended(process) => return Err(Failure::new(exit::LOST, "the process of --pid has ended").into()),
        grant = wait::for_grant(supervisor, client, chain, &mut pausable, connection.connect_timeout, args, owner) => grant?,
    };
    if let Work::Keep(_) = work {
        let keep = Keeper { supervisor, client, args, process }.keep(grant, chain, listener);
        return Ok(Ending { unconfirmed: Box::pin(keep).await?, exit: Exit::Code(0), farewell: FAREWELL });
    }
    let grant = &grant;
    supervisor.start_job(&grant.variables(chain.with(listener.token(), None)));
    let outcome = hold::watch(supervisor, client, grant, listener, args).await;
    let mut exit = outcome.unwrap_or_else(Exit::Code);
    // A job that was asked to end may exit with 0 and have its work half done.
    let was_left_alone = outcome.is_ok() && supervisor.signal.is_none() && !supervisor.must_end_tree;
    let recorded = match supervisor.status.and_then(|status| status.code()).filter(|_| was_left_alone) {
        Some(0) => Outcome::Ok,
        Some(_) => Outcome::Failed,
        None => Outcome::Interrupted,
    };
    grant.set_outcome(recorded, Some(exit.code()));
    match release(supervisor, grant).await {
        Some(Ok(())) => return Ok(Ending { exit, farewell: FAREWELL, unconfirmed: None }),
        // The operator has been told already.
        _ if outcome == Err(exit::LOST) => {}
        Some(Err(error)) if error.kind() == ErrorKind::Lost => {
            exit = Exit::Code(Failure::from(error).report());
        }
        Some(Err(error)) => tracing::warn!("{error}"),
        None => tracing::warn!("{}", unconfirmed(client)),
    }
    Ok(Ending { exit, farewell: HASTY_FAREWELL, unconfirmed: Some(grant.held.fence) })
}

fn unconfirmed(client: &Client) -> String {
    let address = client.address();
    format!(
        "{address} has not confirmed the release; the ticket goes when the service is back, or with its session"
    )
}

/// Gives up on a confirmation when the lease is over anyway, or the user loses patience.
async fn release(supervisor: &mut Supervisor, grant: &Grant) -> Option<fairlock::Result<()>> {
    let patience = grant.lease().map_or(Duration::MAX, |lease| lease.left.max(FAREWELL / 2));
    let impatient = async {
        next_signal(supervisor).await;
        tokio::time::sleep(FAREWELL).await;
    };
    tokio::select! {
        biased;
        released = timeout(patience, grant.release()) => released.ok(),
        () = impatient => None,
    }
}

/// Ends the process that would have become the job, and any readiness check.
async fn clear_up(supervisor: &mut Supervisor) {
    supervisor.prober().cancel();
    supervisor.kill_job();
    let mut sweep = Sweep::sparing(Vec::new());
    let clear = async {
        while tree::has_children() {
            if timeout(sweep.pause(), supervisor.step()).await.is_err() {
                sweep.pass();
            }
        }
    };
    let _ = timeout(FAREWELL, clear).await;
}

fn explain(refusal: Refusal, args: &Args) -> (Exit, Duration) {
    match refusal {
        Refusal::CalledOff(exit) => (exit, FAREWELL),
        Refusal::Failed(failure) if failure.code == 0 => {
            failure.message.into_iter().for_each(|message| tracing::debug!("{message}"));
            (Exit::Code(0), FAREWELL)
        }
        Refusal::Failed(failure) if [exit::BUSY, exit::SUPERSEDED].contains(&failure.code) => {
            failure.message.into_iter().for_each(|message| tracing::warn!("{message}"));
            (Exit::Code(args.conflict_exit_code.unwrap_or(failure.code)), FAREWELL / 2)
        }
        Refusal::Failed(failure) => {
            let farewell = if failure.code == exit::UNREACHABLE { HASTY_FAREWELL } else { FAREWELL };
            (Exit::Code(failure.report()), farewell)
        }
    }
}

/// The tree has ended, so the next holder need not wait for the dead supervisor's session to expire.
fn tidy(connection: &Connection, Orphaned { tickets }: Orphaned) -> Exit {
    if tickets.is_empty() {
        return Exit::Code(exit::LOST);
    }
    let removed = connection.builder().build().and_then(|client| {
        let remove =
            |ticket: &TicketId| pollster::block_on(client.force_revoke(&ticket.name, Some(&ticket.id)));
        tickets.iter().try_for_each(|ticket| remove(ticket).map(drop))
    });
    match removed {
        // The session that removed them ends in the library's exit hook.
        Ok(()) => std::process::exit(exit::LOST.into()),
        Err(error) => tracing::warn!("the ticket stays until its session expires: {error}"),
    }
    Exit::Code(exit::LOST)
}
