//! Creates that were never answered and never found, and so may yet be applied.
//!
//! A follower that is cut off delivers what it had forwarded once its link is back. The leader refuses the
//! requests of a session that has moved, but a reconnect that we tried through the same follower arrives
//! with them and can move the session back first. Nobody would ever release such a ticket.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::wire::{Delete, List};
use crate::model::error::Result;
use crate::runtime::Moment;
use crate::runtime::watched::lock;

/// The leader drops a follower after `syncLimit` ticks of silence: 10 s by default, and far less than this.
const LONGEST_DELAY: Duration = Duration::from_secs(600);
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

/// By the path of the lock: the prefixes to look for, and until when. Each lock here has one task.
pub(super) type Strays = BTreeMap<String, (BTreeSet<String>, Moment)>;

/// Deletes the ticket with this prefix if it turns up. The prefix must never be used again.
pub(super) fn expect(connection: &Arc<Connection>, path: &str, prefix: String) {
    let mut strays = lock(&connection.strays);
    let is_swept = strays.contains_key(path);
    let (prefixes, until) = strays.entry(path.into()).or_default();
    prefixes.insert(prefix);
    *until = connection.runtime.now() + LONGEST_DELAY;
    if !is_swept {
        let (kept, path) = (connection.clone(), path.to_owned());
        connection.runtime.spawn(Box::pin(async move { drop(sweep(&kept, &path).await) }));
    }
}

/// Fails only when the session is over, and its tickets with it.
async fn sweep(connection: &Connection, path: &str) -> Result<()> {
    loop {
        tokio::select! {
            why = connection.lease.ended() => return Err(why),
            () = tokio::time::sleep(SWEEP_PERIOD) => {}
        }
        let listed = connection.call(&List(path)).await?.unwrap_or_default();
        let mut children = Vec::from_iter(listed.iter());
        {
            let mut strays = lock(&connection.strays);
            match strays.get(path) {
                Some((prefixes, until)) if connection.runtime.now() < *until => children
                    .retain(|child| prefixes.contains(child.trim_end_matches(|c: char| c.is_ascii_digit()))),
                _ => {
                    strays.remove(path);
                    return Ok(());
                }
            }
        }
        for child in children {
            let stray = &*format!("{path}/{child}");
            tracing::debug!("deleting the ticket {stray:?}, which was made after we gave up on it");
            // A refusal is met again by the next sweep.
            let _ = connection.call(&Delete(stray)).await?;
        }
    }
}
