//! `fairlock release`. It asks the keeper where it can, and else writes to the ticket.

use std::time::Duration;

use fairlock::{Client, TicketInfo};

use crate::connection::{self, Connection};
use crate::exit::{self, Failure};
use crate::hold::ledger::{self, State};
use crate::hold::nest::chain::{Chain, ENTERED, Kept};
use crate::hold::nest::protocol::{self, Question, Reply};
use crate::hold::pleas::{self, Answer};
use crate::{duration, text};

/// End a hold that `fairlock acquire` took, or lift a reservation
///
/// It ends that one hold and never another, so it is safe to repeat, and waits until the ticket has gone. Nested runs
/// that are still going are ended first, and so is the process of --pid unless the release comes from it. The exit
/// code is 76 if the hold had been lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock release                              with the variables that `fairlock acquire` printed
  fairlock release deploy \"$FAIRLOCK_TICKET\"    from any machine, and for a reservation")]
pub struct Args {
    /// The lock; by default, that of the last `fairlock acquire` whose variables are set
    #[arg(requires = "ticket")]
    name: Option<String>,

    /// The ticket's id, from FAIRLOCK_TICKET or `fairlock status --json`
    ticket: Option<String>,

    /// Have the record of --record say failed, not ok
    #[arg(long)]
    failed: bool,

    /// Wait at most DUR for the hold to end; then exit 75
    #[arg(short = 'w', long, value_name = "DUR", value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let runtime = connection::runtime()?;
    let late = Failure::new(
        exit::BUSY,
        "the hold has not ended in time; `fairlock revoke --force` deletes its ticket",
    );
    let release = async {
        tokio::time::timeout(args.timeout.unwrap_or(Duration::MAX), release(connection, args)).await
    };
    runtime.block_on(release).unwrap_or(Err(late)).map(|()| 0)
}

async fn release(connection: &Connection, args: &Args) -> Result<(), Failure> {
    let chain = Chain::inherited();
    let Some((name, id)) = args.name.as_deref().zip(args.ticket.as_deref()) else {
        let missing = if cfg!(portable) {
            "give NAME and TICKET"
        } else {
            "no hold of `fairlock acquire` is in reach; export what it printed, or give NAME and TICKET"
        };
        let innermost = chain.runs().next().and_then(|run| run.kept.as_ref());
        let hold = innermost.ok_or_else(|| Failure::new(exit::BAD_INPUT, missing))?;
        let is_repeated = hold.keeper.connect().is_none();
        release_known(connection, hold, Question::Release, args.failed).await?;
        if is_repeated {
            warn_of_other_holds(&chain);
        }
        return Ok(());
    };
    let name = name.trim_matches('/');
    if let Some(hold) = chain.kept().find(|hold| hold.name == name && hold.id == id) {
        return release_known(connection, hold, Question::Release, args.failed).await;
    }
    check_id(id)?;
    let client = connection.build_within(connection.builder(), Duration::MAX).await?;
    connection.check_store(&client).await?;
    if let Some(hold) = ledger::find(client.address(), name, id) {
        return release_known(connection, &hold, Question::ReleaseByTicket, args.failed).await;
    }
    if pleas::release(&client, name, id, args.failed).await? == Answer::NoTicket {
        check_name(&client, name, id).await?;
        let address = client.address();
        tracing::warn!("{name:?} at {address} has no ticket {id:?}; it may have been released already");
        for other in client.queue(name).await?.iter().filter(|other| other.is_reserved()) {
            let label = other.label().unwrap_or_default();
            tracing::warn!("a reservation still stands ({label}); {}", text::lifting(name, other.id()));
        }
    }
    Ok(())
}

/// For a hold whose keeper is known. It succeeds only on word that the hold was unbroken.
async fn release_known(
    connection: &Connection,
    hold: &Kept,
    question: Question,
    has_failed: bool,
) -> Result<(), Failure> {
    let verdict = seek_verdict(connection, hold, question, has_failed).await;
    let state = match &verdict {
        Ok(()) => State::Released,
        Err(Failure { code: exit::LOST, message }) => State::Reported(message.clone().unwrap_or_default()),
        Err(_) => return verdict,
    };
    // The keeper's own note may be another user's, or on another machine.
    if ledger::state_of(hold).as_ref() != Some(&state) {
        ledger::note(hold, state);
    }
    verdict
}

async fn seek_verdict(
    connection: &Connection,
    hold: &Kept,
    question: Question,
    has_failed: bool,
) -> Result<(), Failure> {
    let questions = if has_failed { vec![Question::Fail, question] } else { vec![question] };
    if let Some(Reply::Checked(code, message)) = hold.keeper.ask(&questions).await {
        return protocol::verdict(code, message);
    }
    let is_over = hold.keeper.is_dead() || ledger::state_of(hold) == Some(State::Released);
    if !is_over && !hold.id.starts_with(ENTERED) {
        let client = connection.client_at(&hold.address).await?;
        if pleas::release(&client, &hold.name, &hold.id, has_failed).await? == Answer::Released {
            return Ok(());
        }
    }
    ledger::check_released(hold)
}

/// A release that is repeated may be meant for an earlier acquire, whose variables were overwritten.
fn warn_of_other_holds(chain: &Chain) {
    for Kept { name, id, .. } in chain.kept().skip(1).filter(|hold| hold.keeper.connect().is_some()) {
        tracing::warn!(
            "an earlier acquire still has {name:?}; to end that hold, give its NAME and the TICKET {id}"
        );
    }
}

/// A mistyped name must not pass for a release that is repeated.
async fn check_name(client: &Client, name: &str, id: &str) -> Result<(), Failure> {
    // The right to release one lock is not the right to read them all.
    let queues = client.queues(None).await.unwrap_or_default();
    let is_elsewhere =
        |other: &str, queue: &[TicketInfo]| other != name && queue.iter().any(|ticket| ticket.id() == id);
    let Some((other, _)) = queues.iter().find(|(other, queue)| is_elsewhere(other, queue)) else {
        return Ok(());
    };
    let message = format!("the ticket {id:?} is for {other:?}, not for {name:?}; nothing was released");
    Err(Failure::new(exit::BAD_INPUT, message))
}

fn check_id(id: &str) -> Result<(), Failure> {
    // A number can come again, for another hold.
    if id.bytes().all(|byte| byte.is_ascii_digit())
        || id.starts_with(ENTERED)
        || id.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.@-".contains(c))
    {
        let message =
            format!("{id:?} is no ticket's id; give FAIRLOCK_TICKET, or an id from `fairlock status --json`");
        return Err(Failure::new(exit::BAD_INPUT, message));
    }
    Ok(())
}
