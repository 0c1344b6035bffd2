//! The exclusive lock that its owner may take again.

use std::time::Duration;

use super::{Acquire, Target};
use crate::api::client::Client;
use crate::model::name::Name;
use crate::model::ticket::Mode;

/// A [`Mutex`](crate::Mutex) that its owner can lock again while holding it.
///
/// The owner is this handle, not a thread, task or session. So it is not `Clone`, two handles exclude each
/// other, and tasks that share a reference to one handle do not. The lock is released with the last guard.
///
/// Re-entry is a local count: it asks nothing of the service, keeps the fence, label and TTL of the first
/// entry, and fails as [`Lost`](crate::ErrorKind::Lost) once the hold is. While the handle waits for the
/// lock, its other requests wait for that one to be awaited or dropped. A re-entry's
/// [`max_hold`](Acquire::max_hold) ends the whole hold, but only if that entry's guard lasts so long.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::connect("mem://reentrant").await?;
/// let owner = client.reentrant_mutex("catalogue")?;
/// let outer = owner.lock().await?;
/// let inner = owner.lock().await?;
/// assert_eq!(inner.fence(), outer.fence());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct ReentrantMutex {
    client: Client,
    target: Target,
}

impl ReentrantMutex {
    pub(crate) fn new(client: Client, name: Name) -> Self {
        Self {
            client,
            target: Target { reentry: Some(Default::default()), ..Target::new(&name, Mode::Exclusive) },
        }
    }

    /// The lock's name, without a slash at either end.
    pub fn name(&self) -> &str {
        self.target.name.as_str()
    }

    /// Waits for the lock, unless this handle holds it.
    pub fn lock(&self) -> Acquire {
        self.client.request(self.target.clone())
    }

    /// Takes the lock if this handle holds it or its queue is empty, and otherwise fails as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub fn try_lock(&self) -> Acquire {
        self.lock().timeout(Duration::ZERO)
    }
}
