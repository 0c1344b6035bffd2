//! A grant, as its holder sees it.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::model::error::{Error, ErrorKind, Result};
use crate::queue::sessions::SETTLE;
use crate::queue::ticket_state::{Grant, Place, Stake};

/// Proof of holding a lock, for as long as it is not [lost](Self::lost).
///
/// Dropping it releases the lock in the background, from any thread; a process that exits normally waits
/// up to half a second for that. [`release`](Self::release) waits for the service to confirm.
///
/// ```
/// # async fn deploy(fence: u64) -> fairlock::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
/// # let client = fairlock::Client::connect("mem://guard").await?;
/// let guard = client.mutex("deploy")?.lock().await?;
/// tokio::select! {
///     done = deploy(guard.fence()) => done?,
///     why = guard.lost() => return Err(why),
/// }
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a guard releases the lock"]
pub struct Guard(Arc<Hold>);

/// Shared by the guards of a reentrant handle, so the reference count is the count of entries.
pub(crate) struct Hold {
    stake: Stake,
    grant: Grant,
}

impl Guard {
    pub(super) fn new(stake: Stake, grant: Grant) -> Self {
        tracing::debug!("holding {:?} with the fence {}", stake.0.name, grant.fence);
        Self(Arc::new(Hold { stake, grant }))
    }

    pub(super) fn reenter(hold: Arc<Hold>) -> Result<Self> {
        hold.stake.0.check_hold().map(|_| Self(hold))
    }

    pub(super) fn downgrade(&self) -> Weak<Hold> {
        Arc::downgrade(&self.0)
    }

    pub(crate) fn place(&self) -> &Arc<Place> {
        &self.0.stake.0
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        self.place().name.as_str()
    }

    /// The ticket's id, as [`Client::queue`](crate::Client::queue) shows it.
    pub fn id(&self) -> &str {
        &self.0.grant.entry.id
    }

    /// The ticket's number in its queue. Numbers may start again when a queue empties: it is no fence.
    pub fn sequence(&self) -> u64 {
        self.0.grant.entry.sequence
    }

    /// A number to send with each write, so that the resource can refuse a holder that has been overtaken.
    ///
    /// An exclusive grant's fence is above that of every earlier grant of the same name at the same
    /// address. See [`FenceGate`](crate::FenceGate).
    pub fn fence(&self) -> u64 {
        self.0.grant.fence
    }

    /// For a [`Semaphore`](crate::Semaphore), the slot in `0..n` that no other holder has.
    pub fn slot(&self) -> Option<u32> {
        self.0.grant.entry.slot
    }

    /// The TTL that the service granted. A local directory and memory have none.
    pub fn ttl(&self) -> Option<Duration> {
        self.0.grant.lease.ttl()
    }

    /// How long until the hold is lost if the service says nothing more, or `None` without a lease.
    ///
    /// On a healthy link this stays above a third of the TTL. Work that needs time to stop can begin
    /// stopping when it runs low. It is zero once the hold is lost.
    pub fn lease_left(&self) -> Option<Duration> {
        self.ttl().map(|_| self.place().check_hold().unwrap_or_default())
    }

    /// For a local directory, a descriptor that keeps the ticket standing if this process dies.
    ///
    /// Pass it to a process that will stop the work in that event: the lock moves on once every copy is
    /// closed. It keeps this client's other tickets of the same name too, and a release still ends each at
    /// once. It is closed on `exec`; do not read, write or lock it. Other addresses give `None`.
    pub fn keep_alive(&self) -> Result<Option<OwnedFd>> {
        self.place().runtime.check_process()?;
        let Some(evidence) = &self.0.grant.evidence else { return Ok(None) };
        // The file is closed only after the hold has been marked as lost.
        let Some(file) = evidence.upgrade() else { return self.place().check_hold().map(|_| None) };
        file.as_fd().try_clone_to_owned().map(Some).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot copy the descriptor of {:?}: {error}", self.name()))
        })
    }

    /// Whether the hold is lost. This reads the clock, so it is right straight after a pause or a suspend.
    pub fn is_lost(&self) -> bool {
        self.place().check_hold().is_err()
    }

    /// Resolves, with the reason, when the hold is lost. It stays lost.
    ///
    /// When the service falls silent, that is before it can pass the lock on. When the ticket is removed
    /// by force, it is as soon as the service tells us. Cancel safe.
    pub async fn lost(&self) -> Error {
        self.place().lost().await
    }

    /// Whether someone has asked the holder to leave.
    pub fn is_revoked(&self) -> bool {
        self.place().is_revoked()
    }

    /// Resolves when someone asks the holder to leave. The lock is still held. Cancel safe.
    pub async fn revoked(&self) {
        self.place().revoked().await;
    }

    /// Releases the lock, and confirms that the hold was unbroken.
    ///
    /// The error is [`Lost`](crate::ErrorKind::Lost) if it was not, and
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if it was but the service has not confirmed the
    /// release within the connect timeout. Whatever happens, and if this is cancelled, the release goes on.
    pub async fn release(self) -> Result<()> {
        let place = self.place().clone();
        let unbroken = place.check_hold().map(drop);
        let was_last = place.runtime.assist(|| Arc::into_inner(self.0).is_some());
        if !was_last || place.runtime.is_inherited() {
            return unbroken;
        }
        if unbroken.is_err() {
            place.runtime.within(Some(place.runtime.now() + SETTLE), place.released()).await;
            return unbroken;
        }
        place.released().await.inspect(|()| tracing::debug!("released {:?}", place.name))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.name())
            .field("id", &self.id())
            .field("fence", &self.fence())
            .field("slot", &self.slot())
            .finish()
    }
}
