//! Outages on demand, for testing your own code on `mem://`.
//!
//! Each function acts on one client and its clones, and fails as
//! [`InvalidInput`](crate::ErrorKind::InvalidInput) at any other address. For a blocking client, pass
//! `client.as_ref()`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
//! use fairlock::{Client, testing};
//!
//! let (ours, rival) = (Client::connect("mem://outage").await?, Client::connect("mem://outage").await?);
//! let guard = ours.mutex("job")?.lock().await?;
//! testing::cut_off(&ours)?;
//! assert!(guard.is_lost() && rival.mutex("job")?.try_lock().await.is_err());
//! testing::expire(&ours)?;
//! let next = rival.mutex("job")?.lock().await?;
//! assert!(next.fence() > guard.fence());
//! # Ok(()) }
//! ```

use std::any::Any;

use crate::api::client::Client;
use crate::backend::memory::Memory;
use crate::model::error::{Error, Result};

/// Silences the service for longer than a lease: guards are lost, and requests get no answer. Tickets stay.
pub fn cut_off(client: &Client) -> Result<()> {
    memory(client)?.connect(false);
    client.sessions.review_holds();
    Ok(())
}

/// Ends [`cut_off`]. Waiters have kept their places, and a lost guard can be [regained](crate::Guard::regain).
pub fn reconnect(client: &Client) -> Result<()> {
    memory(client).map(|memory| memory.connect(true))
}

/// Expires the client's sessions: guards are lost for good, tickets go, and waiters join again at the back.
pub fn expire(client: &Client) -> Result<()> {
    memory(client).map(Memory::expire)
}

fn memory(client: &Client) -> Result<&Memory> {
    client.sessions.check_open()?;
    let backend: &dyn Any = &*client.sessions.backend;
    let elsewhere =
        || Error::invalid(format!("only a mem:// client can be cut off, not {}", client.address()));
    backend.downcast_ref().ok_or_else(elsewhere)
}
