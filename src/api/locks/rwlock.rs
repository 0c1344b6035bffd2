//! The lock for readers and writers.

use std::time::Duration;

use super::{Acquire, Target};
use crate::api::client::Client;
use crate::model::name::Name;
use crate::model::ticket::Mode;

/// A lock for many readers or one writer, granted in order of arrival.
///
/// A run of readers enters together. A queued writer holds back later readers, so it never starves; for
/// the same reason a reader that asks again, or asks to write, can wait for itself. A writer is the same
/// as the holder of a [`Mutex`](crate::Mutex) of that name.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::connect("mem://rwlock").await?;
/// let schema = client.rwlock("schema")?;
/// let readers = (schema.read().await?, schema.read().await?);
/// let writer = schema.write().enqueue().await?;
/// assert!(schema.try_read().await.is_err());
/// drop(readers);
/// writer.await?.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RwLock {
    client: Client,
    name: Name,
}

impl RwLock {
    pub(crate) fn new(client: Client, name: Name) -> Self {
        Self { client, name }
    }

    /// The lock's name, without a slash at either end.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Waits until only readers are ahead.
    pub fn read(&self) -> Acquire {
        self.client.request(Target::new(&self.name, Mode::Shared))
    }

    /// Enters if only readers are ahead, and otherwise fails as [`Busy`](crate::ErrorKind::Busy).
    pub fn try_read(&self) -> Acquire {
        self.read().timeout(Duration::ZERO)
    }

    /// Waits until nobody is ahead.
    pub fn write(&self) -> Acquire {
        self.client.request(Target::new(&self.name, Mode::Exclusive))
    }

    /// Enters if nobody is ahead, and otherwise fails as [`Busy`](crate::ErrorKind::Busy).
    pub fn try_write(&self) -> Acquire {
        self.write().timeout(Duration::ZERO)
    }
}
