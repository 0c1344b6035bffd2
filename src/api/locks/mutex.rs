//! The exclusive lock.

use std::time::Duration;

use super::{Acquire, Target, Ticket};
use crate::api::client::Client;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::Mode;

/// A lock with one holder at a time, granted in order of arrival.
///
/// Every request is a new ticket, so tasks that share a handle exclude each other, and a holder that locks
/// again waits for itself. [`ReentrantMutex`](crate::ReentrantMutex) does not.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::connect("mem://mutex").await?;
/// let mutex = client.mutex("deploy/api")?;
/// let guard = mutex.lock().await?;
/// assert_eq!(mutex.try_lock().await.unwrap_err().kind(), fairlock::ErrorKind::Busy);
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Mutex {
    client: Client,
    name: Name,
}

impl Mutex {
    pub(crate) fn new(client: Client, name: Name) -> Self {
        Self { client, name }
    }

    /// The lock's name, without a slash at either end.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Acquire {
        self.client.request(Target::new(&self.name, Mode::Exclusive))
    }

    /// Takes the lock only if its queue is empty, and otherwise fails as [`Busy`](crate::ErrorKind::Busy).
    pub fn try_lock(&self) -> Acquire {
        self.lock().timeout(Duration::ZERO)
    }

    /// Takes a place in the queue, to be awaited later. Short for `lock().enqueue()`.
    pub async fn enqueue(&self) -> Result<Ticket> {
        self.lock().enqueue().await
    }
}
