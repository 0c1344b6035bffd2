//! `fairlock release`. It asks the keeper where it can, and else writes to the ticket.

use std::time::{Duration, Instant};

use fairlock::Client;

use crate::args::Connection;
use crate::duration;
use crate::exit::{self, Failure};
use crate::run::nest::{Chain, ENTERED, Kept};

const QUICKEST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_millis(500);

/// End a hold that `fairlock acquire` took, and wait until the lock is free
///
/// It ends that one hold and never another, so it is safe to repeat. Nested runs that are still going are ended
/// first. The exit code is 76 if the process that kept the hold says that it had been lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock release                              with the variables that `fairlock acquire` printed
  fairlock release deploy \"$FAIRLOCK_TICKET\"    from any machine")]
pub struct Args {
    /// The lock; by default, that of the last `fairlock acquire` whose variables are set
    #[arg(requires = "ticket")]
    name: Option<String>,

    /// The ticket's id, from FAIRLOCK_TICKET or `fairlock status --json`
    ticket: Option<String>,

    /// Have the record of --record say failed, not ok; interrupted, if the hold was taken on another machine
    #[arg(long)]
    failed: bool,

    /// Wait at most DUR for the hold to end; then exit 75
    #[arg(short = 'w', long, value_name = "DUR", value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let runtime = crate::run::runtime()?;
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
    let named = args.name.as_deref().zip(args.ticket.as_deref());
    let keeper = chain.keeper(named.map(|(name, id)| (name.trim_matches('/'), id)));
    if let Some((token, Kept { address, name, id })) = keeper {
        if let Some(released) = token.release(args.failed).await {
            return released;
        }
        if named.is_none() {
            warn_of_other_holds(id);
        }
        if id.starts_with(ENTERED) {
            return Ok(());
        }
        // Only the address that was given can have a password.
        let given = connection.builder().build()?;
        if given.address() == address {
            return by_ticket(&given, name, id, args).await.map(drop);
        }
        let kept = Client::builder(address).connect_timeout(connection.connect_timeout).build()?;
        return by_ticket(&kept, name, id, args).await.map(drop);
    }
    let Some((name, id)) = named else {
        let message =
            "no hold of `fairlock acquire` is in reach; export what it printed, or give NAME and TICKET";
        return Err(Failure::new(exit::BAD_INPUT, message));
    };
    let client = connection.client()?;
    if !by_ticket(&client, name, id, args).await? {
        tracing::warn!(
            "{name:?} at {} has no ticket {id:?}; it may have been released already",
            client.address()
        );
    }
    Ok(())
}

/// A release that is repeated may be meant for an earlier acquire, whose variables were overwritten.
fn warn_of_other_holds(ended: &str) {
    let mut chain = Chain::inherited();
    chain.forget_ended_keepers();
    for Kept { name, id, .. } in chain.runs().filter_map(|(_, kept)| kept).filter(|kept| kept.id != ended) {
        tracing::warn!(
            "an earlier acquire still has {name:?}; to end that hold, give its NAME and the TICKET {id}"
        );
    }
}

/// Returns whether the ticket stood.
async fn by_ticket(client: &Client, name: &str, id: &str, args: &Args) -> Result<bool, Failure> {
    // A number can come again, for another hold.
    if id.bytes().all(|byte| byte.is_ascii_digit())
        || id.starts_with(ENTERED)
        || id.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.@-".contains(c))
    {
        let message =
            format!("{id:?} is no ticket's id; give FAIRLOCK_TICKET, or an id from `fairlock status --json`");
        return Err(Failure::new(exit::BAD_INPUT, message));
    }
    let stood = match args.failed {
        true => !client.revoke(name, Some(id)).await?.is_empty(),
        false => client.ask_to_release(name, id).await?,
    };
    let began = Instant::now();
    while stood && client.queue(name).await?.iter().any(|ticket| ticket.id() == id) {
        tokio::time::sleep((began.elapsed() / 4).clamp(QUICKEST_LOOK, SLOWEST_LOOK)).await;
    }
    Ok(stood)
}
