//! The lock with numbered slots.

use std::time::Duration;

use super::{Acquire, Target};
use crate::api::client::Client;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::pool::List;
use crate::model::ticket::Mode;

/// A lock with up to `n` holders, granted in order of arrival, each with its own [slot](crate::Guard::slot).
///
/// Everyone in the queue must give the same count: a request that disagrees fails as
/// [`Conflict`](crate::ErrorKind::Conflict). A [`Mutex`](crate::Mutex) of the same name drains all slots.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::connect("mem://semaphore").await?;
/// let gpus = client.semaphore("gpus", 2)?;
/// let (first, second) = (gpus.acquire().await?, gpus.acquire().await?);
/// assert_eq!((first.slot(), second.slot()), (Some(0), Some(1)));
/// assert!(gpus.try_acquire().await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Semaphore {
    client: Client,
    name: Name,
    slots: u32,
}

impl Semaphore {
    pub(crate) fn new(client: Client, name: Name, slots: u32) -> Result<Self> {
        List::slots(slots).map(|_| Self { client, name, slots })
    }

    /// The lock's name, without a slash at either end.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Waits for a slot, and takes the lowest that is free.
    pub fn acquire(&self) -> Acquire {
        self.client.request(Target::new(&self.name, Mode::Slots(self.slots)))
    }

    /// Waits for `count` slots, and takes them all at once. Those who come later wait behind it, so it is never
    /// starved. [`Guard::members`](crate::Guard::members) has them.
    pub fn acquire_many(&self, count: u32) -> Acquire {
        match count {
            1 => self.acquire(),
            _ => Acquire::from_pool(&self.client.sessions, &self.name, List::Slots(self.slots), count),
        }
    }

    /// Takes a slot if one is free and nobody waits for it, and otherwise fails as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub fn try_acquire(&self) -> Acquire {
        self.acquire().timeout(Duration::ZERO)
    }
}
