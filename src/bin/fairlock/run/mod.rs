//! `fairlock run`: wait for the locks, watch over the job, release.
//!
//! From the job's start until [`hold::watch`] returns, nothing may drop a guard or return early.

mod args;
mod door;
mod grant;
mod hold;
mod live;
pub mod nest;
mod wait;

use std::time::Duration;

pub use args::Args;
use door::Door;
use fairlock::{Client, ErrorKind};
use grant::Grant;
use nest::Chain;
use tokio::time::timeout;

use crate::args::Connection;
use crate::exit::{self, Failure};
use crate::log;
use crate::supervise::tree::Sweep;
use crate::supervise::{self, Exit, Orphaned, Role, Seed, Supervisor};

/// How long the service gets to take back a waiter's ticket, or to end the session.
const FAREWELL: Duration = Duration::from_secs(1);
/// The same, for a service that has already failed to answer.
const HASTY_FAREWELL: Duration = Duration::from_millis(50);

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

pub fn main(connection: Connection, args: Args) -> Result<u8, Failure> {
    log::init(args.verbosity());
    match supervise::split(&args.argv(), !args.quiet)? {
        Role::Front(front) => front.attend().unwrap_or_else(|orphaned| tidy(&connection, orphaned)).now(),
        Role::Supervisor(seed) => runtime()?.block_on(Box::pin(supervise(seed, &connection, &args))),
    }
}

fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Failure::io("start the event loop", error))
}

async fn supervise(seed: Seed, connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let chain = Chain::inherited();
    let mut supervisor =
        Supervisor::new(seed, chain.pids()).map_err(|error| Failure::io("start the supervisor", error))?;
    let builder = connection.builder().owner_pid(supervisor.front().unsigned_abs());
    let client = args.ttl.into_iter().fold(builder, |builder, ttl| builder.ttl(ttl)).build();
    let ran = match &client {
        Ok(client) => run(&mut supervisor, client, &chain, connection, args).await,
        Err(error) => Err(error.clone().into()),
    };
    let (exit, farewell) = match ran {
        Ok(ended) => ended,
        Err(refusal) => {
            clear_up(&mut supervisor).await;
            explain(refusal, args)
        }
    };
    if let Ok(client) = client {
        let _ = timeout(farewell, client.close()).await;
    }
    supervisor.exit(exit)
}

/// Returns how to exit, and how long to spend on closing the session.
async fn run(
    supervisor: &mut Supervisor,
    client: &Client,
    chain: &Chain,
    connection: &Connection,
    args: &Args,
) -> Result<(Exit, Duration), Refusal> {
    let door = Door::open().map_err(|error| Failure::io("listen for nested runs", error))?;
    let grant = wait::for_grant(supervisor, client, chain, connection.connect_timeout, args).await?;
    supervisor.start_job(&grant.variables(chain.with(door.token())));
    let outcome = hold::watch(supervisor, client, &grant, door, args).await;
    let exit = outcome.unwrap_or_else(Exit::Code);
    match release(supervisor, grant).await {
        Some(Ok(())) => return Ok((exit, FAREWELL)),
        // The operator has been told already.
        _ if outcome == Err(exit::LOST) => {}
        Some(Err(error)) if error.kind() == ErrorKind::Lost => {
            return Ok((Exit::Code(Failure::from(error).report()), HASTY_FAREWELL));
        }
        Some(Err(error)) => tracing::warn!("{error}"),
        None => tracing::warn!(
            "{} has not confirmed the release; the ticket goes when its session expires",
            client.address()
        ),
    }
    Ok((exit, HASTY_FAREWELL))
}

/// Gives up on a confirmation when the lease is over anyway, or the user loses patience.
async fn release(supervisor: &mut Supervisor, grant: Grant) -> Option<fairlock::Result<()>> {
    let patience = grant.lease().map_or(Duration::MAX, |lease| lease.left.max(FAREWELL / 2));
    supervisor.signal = None;
    let impatient = async {
        while supervisor.signal.is_none() {
            supervisor.step().await;
        }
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
        while supervisor.has_children() {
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
        Refusal::Failed(failure) if failure.code == exit::BUSY => {
            failure.message.into_iter().for_each(|message| tracing::warn!("{message}"));
            (Exit::Code(args.conflict_exit_code), FAREWELL / 2)
        }
        Refusal::Failed(failure) => {
            let farewell = if failure.code == exit::UNREACHABLE { HASTY_FAREWELL } else { FAREWELL };
            (Exit::Code(failure.report()), farewell)
        }
    }
}

/// The tree has ended, so the next holder need not wait for the dead supervisor's session to expire.
fn tidy(connection: &Connection, Orphaned { tickets }: Orphaned) -> Exit {
    let removed = tickets
        .iter()
        .try_for_each(|ticket| connection.client()?.force_revoke(&ticket.name, Some(&ticket.id)).map(drop));
    match removed {
        // The session that removed them ends in the library's exit hook.
        Ok(()) => std::process::exit(exit::LOST.into()),
        Err(error) => tracing::warn!("the ticket stays until its session expires: {error}"),
    }
    Exit::Code(exit::LOST)
}
