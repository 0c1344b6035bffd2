//! A place in a queue that is kept apart from the wait for it.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use super::Guard;
use crate::model::error::Result;
use crate::model::ticket::{self, Entry};
use crate::queue::sessions::Sessions;
use crate::queue::ticket_state::TicketState;
use crate::runtime::watched::lock;
use crate::runtime::{Runtime, Wait};

/// A place in a queue. Await it for the [`Guard`]; drop it to leave.
///
/// The ticket moves up whether or not it is being awaited, and at the front it holds up those behind until
/// it is; [`claim_within`](crate::Acquire::claim_within) puts a limit on that.
///
/// # Cancel safety
///
/// Awaiting `&mut ticket` is cancel safe: the place is kept.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// # let client = fairlock::Client::connect("mem://ticket").await?;
/// let mut ticket = client.mutex("deploy")?.enqueue().await?;
/// let guard = loop {
///     tokio::select! {
///         guard = &mut ticket => break guard?,
///         () = tokio::time::sleep(Duration::from_secs(1)) => {
///             println!("{} ahead", ticket.position().await?);
///         }
///     }
/// };
/// # guard.release().await }
/// ```
#[must_use = "dropping a ticket leaves the queue"]
pub struct Ticket {
    sessions: Arc<Sessions>,
    state: Arc<TicketState>,
    first: Entry,
    /// The mutex only makes the ticket `Sync`.
    grant: Mutex<Wait<Guard>>,
}

impl Ticket {
    pub(super) fn new(
        sessions: Arc<Sessions>,
        state: Arc<TicketState>,
        first: Entry,
        grant: Wait<Guard>,
    ) -> Self {
        Self { sessions, state, first, grant: Mutex::new(grant) }
    }

    pub(crate) fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.state.runtime
    }

    fn entry(&self) -> Entry {
        self.state.ticket().ok().flatten().unwrap_or_else(|| self.first.clone())
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        self.state.name.as_str()
    }

    /// The id that [`Client::queue`](crate::Client::queue) shows. It changes if the ticket has to join the
    /// queue again, after stepping back or after its session expired.
    pub fn id(&self) -> String {
        self.entry().id.to_string()
    }

    /// The ticket's number in its queue, which changes along with the [`id`](Self::id).
    pub fn sequence(&self) -> u64 {
        self.entry().sequence
    }

    /// How many tickets are ahead of this one now, holders included.
    pub async fn position(&self) -> Result<usize> {
        let name = self.state.name.clone();
        let list = self.sessions.ask(move |session| {
            let name = name.clone();
            async move { session.list(&name).await }
        });
        let queue = list.await?;
        Ok(self.state.ticket()?.and_then(|own| ticket::position(&queue, &own)).unwrap_or(queue.len()))
    }
}

impl Future for Ticket {
    type Output = Result<Guard>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Guard>> {
        Pin::new(&mut *lock(&self.grant)).poll(context)
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("name", &self.name()).field("id", &self.id()).finish()
    }
}
