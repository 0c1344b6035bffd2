//! What only `fairlock acquire` does with its hold: name it for later steps, and leave word of how it ended.

use std::time::Duration;

use fairlock::Client;

use super::grant::Grant;
use super::ledger::{self, State};
use super::nest::chain::{Chain, ENTERED, Kept};
use super::nest::token::Token;
use super::watch::Ending;
use crate::exit::{self, Exit, Failure};

/// Drops the holds that a new one is no step of. So a script can acquire and release for ever, and try again once
/// `release` has told it of a loss.
pub fn forget_ended(chain: &mut Chain, client: &Client, names: &[&str]) {
    chain.forget(|kept| match kept.keeper.connect().map_or_else(|| ledger::state_of(kept), |_| None) {
        Some(State::Released) => true,
        Some(State::Reported(_)) => names.iter().any(|name| kept.may_have(client.address(), name)),
        _ => false,
    });
}

/// Refuses a step that has lost the `--url` of its `acquire`, and would take another lock of the same name.
pub fn check_address(chain: &Chain, client: &Client, name: &str) -> Result<(), Failure> {
    let Some(kept) = chain.kept().find(|kept| kept.may_have(&kept.address, name)) else { return Ok(()) };
    if kept.may_have(client.address(), name) || ledger::state_of(kept) == Some(State::Released) {
        return Ok(());
    }
    let message = format!(
        "`fairlock acquire` took {name:?} at {}, but the default address is {}; give the address here too, with --url \
         or FAIRLOCK_URL",
        kept.address,
        client.address()
    );
    Err(Failure::new(exit::BAD_INPUT, message))
}

pub fn begin(client: &Client, grant: &mut Grant, token: &Token, is_tied: bool, is_ranked: bool) -> Kept {
    if !grant.tickets.contains_key(&grant.name) {
        if !is_tied {
            let name = &grant.name;
            tracing::warn!(
                "{name:?} is held already; this only enters that hold, and its release will not end that"
            );
        }
        // With the enclosing run's id, a release would end that run's hold.
        grant.held.id = format!("{ENTERED}{token}");
    }
    let names = grant.tickets.keys().map(String::as_str).chain(grant.entries.names());
    let kept = Kept {
        keeper: token.clone(),
        address: client.address().into(),
        name: grant.name.clone(),
        id: grant.held.id.clone(),
        also: names.filter(|&name| name != grant.name).map(String::from).collect(),
        is_ranked,
    };
    ledger::note(&kept, State::Held);
    kept
}

/// The time between TERM and KILL if the keeper is killed. Nothing renews the lease then, and a keeper that was not
/// killing already had a twelfth of the TTL left.
pub fn last_grace(grant: &Grant, grace: Duration) -> Duration {
    match grant.lease() {
        _ if !grant.entries.is_empty() => Duration::ZERO,
        Some(lease) => grace.min(lease.ttl / 12),
        None => grace,
    }
}

pub fn is_released(ending: &Ending) -> bool {
    ending.exit == Exit::Code(0)
}

/// Notes how the hold has ended, and returns what `fairlock release` is to say.
pub fn conclude(kept: &Kept, ending: &Ending, released: Result<(), Failure>) -> Result<(), Failure> {
    let why = match &released {
        _ if !is_released(ending) => ending.breach.clone().unwrap_or("the process of --pid has ended".into()),
        Err(Failure { code: exit::LOST, message }) => message.clone().unwrap_or_default(),
        _ => {
            ledger::note(kept, State::Released);
            return released;
        }
    };
    let message = ledger::lost(&kept.name, &why);
    ledger::note(kept, State::Broken(message.clone()));
    Err(Failure::new(exit::LOST, message))
}
