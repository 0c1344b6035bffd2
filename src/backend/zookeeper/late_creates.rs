//! Creates that were never answered and never found, and so may yet be applied.
//!
//! A follower that is cut off delivers what it had forwarded once its link is back. The leader refuses the
//! requests of a session that has moved, but a reconnect that we tried through the same follower arrives
//! with them and can move the session back first. Nobody would ever release such a ticket.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::requests::Requests;
use super::wire::{Delete, List};
use crate::model::error::Result;
use crate::runtime::Moment;
use crate::runtime::watched::lock;

/// The leader drops a follower after `syncLimit` ticks of silence: 10 s by default, and far less than this.
const LONGEST_DELAY: Duration = Duration::from_secs(600);
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct LateCreates {
    requests: Requests,
    /// By the path of the lock: the prefixes to look for, and until when. Each lock here has one task.
    expected: Mutex<BTreeMap<String, (BTreeSet<String>, Moment)>>,
}

impl LateCreates {
    pub(super) fn new(requests: Requests) -> Arc<Self> {
        Arc::new(Self { requests, expected: Mutex::default() })
    }

    /// Deletes the ticket with this prefix if it turns up. The prefix must never be used again.
    pub(super) fn expect(self: &Arc<Self>, path: &str, prefix: &str) {
        let mut expected = lock(&self.expected);
        let is_swept = expected.contains_key(path);
        let (prefixes, until) = expected.entry(path.into()).or_default();
        prefixes.insert(prefix.into());
        *until = self.requests.runtime.now() + LONGEST_DELAY;
        if !is_swept {
            let (this, path) = (self.clone(), path.to_owned());
            self.requests.runtime.spawn(Box::pin(async move { drop(this.sweep(&path).await) }));
        }
    }

    /// Fails only when the session is over, and its tickets with it.
    async fn sweep(&self, path: &str) -> Result<()> {
        loop {
            self.requests.while_live(tokio::time::sleep(SWEEP_PERIOD)).await?;
            let listed = self.requests.call(&List(path)).await?.unwrap_or_default();
            let mut children = Vec::from_iter(listed.iter());
            {
                let mut expected = lock(&self.expected);
                let Some((prefixes, _)) =
                    expected.get(path).filter(|(_, until)| self.requests.runtime.now() < *until)
                else {
                    expected.remove(path);
                    return Ok(());
                };
                children
                    .retain(|child| prefixes.contains(child.trim_end_matches(|c: char| c.is_ascii_digit())));
            }
            for child in children {
                let late = &*format!("{path}/{child}");
                tracing::debug!("deleting the ticket {late:?}, which was made after we gave up on it");
                // A refusal is met again by the next sweep.
                let _ = self.requests.call(&Delete(late)).await?;
            }
        }
    }
}
