//! Passing a waiter that does not take the lock at its turn: one that is stopped, frozen or in a debugger.
//!
//! The kernel alone would pass it. A process id says little across containers, so the evidence is the lock itself.

use std::time::Duration;

use crate::api::client::Client;
use crate::api::info::TicketInfo;
use crate::model::error::Result;
use crate::model::ticket::Mode;
use crate::runtime::os::{self, ByteRange, Descriptor, LockKind, Lockable};

/// For how long the first waiter may leave the lock free.
const GRACE: Duration = Duration::from_millis(500);
/// Only a process that is stopped in the middle of joining makes a removal take longer.
const REMOVAL: Duration = Duration::from_millis(250);

/// Removes such waiters from the front of the file's queue, and returns the tickets that are left.
pub(super) async fn pass(
    client: &Client,
    name: &str,
    file: Lockable<'_>,
    range: Option<ByteRange>,
) -> Result<Vec<TicketInfo>> {
    let (runtime, mut suspect) = (&client.sessions.runtime, None);
    loop {
        let queue = client.queue(name).await?;
        let could_go =
            |first: &&TicketInfo| is_free(file, LockKind { is_shared: first.mode() == Mode::Shared, range });
        let Some(first) = queue.first().filter(could_go) else { return Ok(queue) };
        let (sequence, since) = *suspect.get_or_insert((first.sequence(), runtime.now()));
        let waited = runtime.now() - since;
        if sequence != first.sequence() {
            return Ok(queue);
        } else if waited < GRACE {
            runtime.sleep(waited.clamp(GRACE / 500, GRACE / 10)).await?;
        } else {
            let removal =
                runtime.within(Some(runtime.now() + REMOVAL), client.force_revoke(name, Some(first.id())));
            removal.await.unwrap_or_else(|| Err(client.sessions.backend.stalled()))?;
            suspect = None;
        }
    }
}

/// flock(2) can tell only by taking the lock, so that is done for a moment, and on a file of our own.
pub(super) fn is_free(file: Lockable<'_>, kind: LockKind) -> bool {
    if kind.is_fcntl() {
        return os::has_room(file, kind);
    }
    Descriptor::open(|| os::reopen(file)).is_ok_and(|probe| {
        os::try_take(os::lockable(&probe, "".as_ref()), kind).unwrap_or(false) && probe.unlock().is_ok()
    })
}
