//! `fairlock check`.

use crate::connection::{self, Connection};
use crate::exit::{self, Failure};
use crate::hold::ledger::{self, State};
use crate::hold::nest::chain::{Chain, Enclosing, Listed};
use crate::hold::nest::token;

/// Check that a grant still holds: exit 0 if it does, 76 if not
///
/// The store is asked. Its answer can be out of date by the time that it is used: to close that gap, have the
/// resource check the fence, as `fairlock fence` does.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock run deploy -c './build.sh && fairlock check && ./publish.sh'
  fairlock check deploy 4294967301")]
pub struct Args {
    /// The lock; by default, that of the enclosing `fairlock run` or `fairlock acquire`
    #[arg(requires = "fence")]
    name: Option<String>,

    /// The grant's fence, from FAIRLOCK_FENCE
    fence: Option<u64>,
}

pub fn main(connection: &Connection, args: &Args) -> Result<u8, Failure> {
    let chain = Chain::inherited();
    let innermost = chain.runs().next();
    let runtime = connection::runtime()?;
    let Some((name, fence)) = args.name.as_deref().zip(args.fence) else {
        let outside = "this is not inside `fairlock run`, and has no variables from `fairlock acquire`; give the \
                       NAME and FENCE to check";
        let run = innermost.ok_or_else(|| Failure::new(exit::BAD_INPUT, outside))?;
        if !run.listed.is_empty() {
            return runtime.block_on(ask_store(connection, &run.listed)).map(|()| 0);
        }
        let checked = runtime
            .block_on(async { tokio::time::timeout(connection.connect_timeout, ask(&chain, run)).await });
        let silent = "the enclosing run has not confirmed its grant in time";
        return checked.map_err(|_| Failure::new(exit::UNREACHABLE, silent))?.map(|()| 0);
    };
    let client = connection.client()?;
    // On a service, the ticket of a keeper that was killed stands until its TTL is over.
    if let Some(kept) = innermost.and_then(|run| run.kept.as_ref())
        && kept.name == name.trim_matches('/')
        && std::env::var("FAIRLOCK_FENCE") == Ok(fence.to_string())
        && runtime.block_on(async { kept.keeper.is_dead() })
    {
        ledger::check_released(kept)?;
    }
    if runtime.block_on(client.is_current(name, fence))? {
        return Ok(0);
    }
    Err(Failure::new(
        exit::LOST,
        format!("the grant of {name:?} with the fence {fence} no longer holds, or never did"),
    ))
}

async fn ask_store(connection: &Connection, grants: &[Listed]) -> Result<(), Failure> {
    let client = connection.client_at(&grants[0].address).await?;
    for Listed { name, fence, .. } in grants {
        if !client.is_current(name, *fence).await? {
            return Err(Failure::new(exit::LOST, format!("the grant of {name:?} no longer holds")));
        }
    }
    Ok(())
}

async fn ask(chain: &Chain, innermost: &Enclosing) -> Result<(), Failure> {
    ask_innermost(innermost).await?;
    // An earlier `acquire` may be of another lock, which the script relies on too.
    for kept in chain.runs().skip(1).filter_map(|run| run.kept.as_ref()) {
        match kept.keeper.check().await {
            Some(Err(failure)) if failure.code == exit::LOST => return Err(failure),
            None if matches!(ledger::state_of(kept), Some(State::Held | State::Broken(_))) => {
                return ledger::check_released(kept);
            }
            _ => {}
        }
    }
    Ok(())
}

async fn ask_innermost(run: &Enclosing) -> Result<(), Failure> {
    if let Some(verdict) = run.token.check().await {
        return verdict;
    }
    let kept = run.kept.as_ref().ok_or_else(token::out_of_reach)?;
    ledger::check_released(kept)?;
    Err(Failure::new(exit::LOST, format!("the hold of {:?} has been released", kept.name)))
}
