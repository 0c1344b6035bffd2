//! The lock with named members.

use std::fmt;
use std::time::Duration;

use super::Acquire;
use crate::api::client::Client;
use crate::model::name::Name;
use crate::model::pool::List;

/// A lock over named things, such as devices or accounts. No two holders have the same
/// [member](crate::Guard::members).
///
/// Users of one name need not have the same list, and a [`Semaphore`](crate::Semaphore) of `n` slots draws from the
/// members `0` to `n - 1`. Requests whose lists overlap are served in order of arrival; others do not wait for
/// each other. A [`Mutex`](crate::Mutex) of the same name drains the pool.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// let client = fairlock::Client::connect("mem://pool").await?;
/// let pair = client.pool("gpus", ["0", "1", "3"])?.acquire_many(2).await?;
/// let other = client.semaphore("gpus", 4)?.acquire().await?;
/// assert_eq!((pair.members().join(","), other.slot()), ("0,1".into(), Some(2)));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pool {
    client: Client,
    name: Name,
    list: List,
}

impl Pool {
    pub(crate) fn new(client: Client, name: Name, list: List) -> Self {
        Self { client, name, list }
    }

    /// The lock's name, without a slash at either end.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Waits for a member, and takes the first of the list that is free.
    pub fn acquire(&self) -> Acquire {
        self.acquire_many(1)
    }

    /// Waits for `count` members, and takes them all at once.
    pub fn acquire_many(&self, count: u32) -> Acquire {
        Acquire::from_pool(&self.client.sessions, &self.name, self.list.clone(), count)
    }

    /// Takes a member if one is free and nobody waits for it, and otherwise fails as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub fn try_acquire(&self) -> Acquire {
        self.acquire().timeout(Duration::ZERO)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("name", &self.name).field("members", &self.list.members()).finish()
    }
}
