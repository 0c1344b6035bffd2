//! Where a run cannot be talked to, it lists its grants in `FAIRLOCK_HELD`, and the store is asked about those.

use std::collections::HashMap;

use fairlock::Client;

use super::chain::{Chain, Listed};
use crate::exit::{self, Failure};
use crate::hold::sharing::Held;

pub fn of(client: &Client, tickets: &HashMap<String, Held>) -> Vec<Listed> {
    if !cfg!(portable) {
        return Vec::new();
    }
    let list = |(name, held): (&String, &Held)| Listed {
        address: client.address().into(),
        name: name.clone(),
        fence: held.fence,
    };
    tickets.iter().map(list).collect()
}

/// Whether one of the enclosing runs has this lock. One store can go by several addresses, so the fence decides.
pub async fn is_held(chain: &Chain, client: &Client, name: &str) -> Result<bool, Failure> {
    for grant in chain.runs().flat_map(|run| &run.listed).filter(|grant| grant.name == name) {
        if client.is_current(name, grant.fence).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// To queue behind it would be to wait for our own parent.
pub async fn refuse_nesting(chain: &Chain, client: &Client, name: &str) -> Result<(), Failure> {
    if !is_held(chain, client, name).await? {
        return Ok(());
    }
    let message = format!(
        "an enclosing run holds {name:?}, and a nested run needs Linux; run the command by itself, since it has the lock"
    );
    Err(Failure::new(exit::CONFLICT, message))
}
