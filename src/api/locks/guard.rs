//! A grant, as its holder sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::Reservation;
use super::reentry::Reentry;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::record::{Outcome, RecordedHold};
use crate::model::revocation::Revocation;
use crate::model::ticket::Plea;
use crate::queue::reserve;
use crate::queue::sessions::{SETTLE, Sessions};
use crate::queue::ticket_handle::{Limit, TicketHandle};
use crate::queue::ticket_state::Grant;
use crate::runtime::os::OwnedFd;
use crate::runtime::{Moment, Runtime};

/// Proof of holding a lock, for as long as it is not [lost](Self::lost).
///
/// Dropping it releases the lock in the background, from any thread; a process that exits normally waits
/// for that while the service keeps answering, and otherwise for half a second. [`release`](Self::release) waits for the service to confirm.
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
pub struct Guard {
    hold: Arc<Holding>,
    entered: Entered,
    previous: Option<Outcome>,
}

#[derive(Clone)]
enum Entered {
    First,
    Again(Option<Arc<Limit>>),
}

/// Shared by the guards of a reentrant handle, so the reference count is the count of entries.
pub(crate) struct Holding {
    handle: TicketHandle,
    grant: Grant,
    reentry: Option<Arc<Reentry>>,
}

impl Guard {
    pub(super) fn new(handle: TicketHandle, grant: Grant, reentry: Option<Arc<Reentry>>) -> Self {
        let hold = Arc::new(Holding { handle, grant, reentry });
        hold.reentry.iter().for_each(|reentry| reentry.share(&hold));
        Self { hold, entered: Entered::First, previous: None }
    }

    pub(super) fn reenter(hold: Arc<Holding>) -> Result<Self> {
        hold.handle.check_hold().map(|_| Self { hold, entered: Entered::Again(None), previous: None })
    }

    /// The first entry's `max_hold` is that of the whole hold. A re-entry's goes with its guard.
    pub(super) fn limit(&mut self, longest: Duration) {
        match &mut self.entered {
            Entered::First => {
                self.hold.handle.limit_hold(longest);
                self.hold.handle.announce_deadline(longest);
            }
            Entered::Again(limit) => *limit = Some(self.hold.handle.limit_for_now(longest).into()),
        }
    }

    pub(super) async fn open_record(&mut self, hold: RecordedHold) -> Result<()> {
        self.previous = self.hold.handle.open_record(&self.hold.grant, hold).await?;
        Ok(())
    }

    pub(super) async fn into_reservation(
        self,
        sessions: &Arc<Sessions>,
        due: Option<Moment>,
    ) -> Result<Reservation> {
        let (state, entry) = (self.handle().state.clone(), self.hold.grant.entry.clone());
        let (runtime, answer) = (&state.runtime, self.handle().reserve_on_drop(sessions));
        runtime.assist(|| drop(self));
        match runtime.within(due, answer).await {
            Some(Ok(reserved)) => reserved?.claim(),
            Some(Err(_)) => return Err(state.ticket().err().unwrap_or_else(crate::runtime::crashed)),
            None => return Err(reserve::in_doubt(&state.name, &entry, &sessions.backend.stalled())),
        }
        Ok(Reservation { name: state.name.clone(), entry })
    }

    pub(super) fn handle(&self) -> &TicketHandle {
        &self.hold.handle
    }

    pub(crate) fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.handle().state.runtime
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        self.handle().state.name.as_str()
    }

    /// The ticket's id, as [`Client::queue`](crate::Client::queue) shows it.
    pub fn id(&self) -> &str {
        &self.hold.grant.entry.id
    }

    /// The ticket's number in its queue. Numbers may start again when a queue empties: it is no fence.
    pub fn sequence(&self) -> u64 {
        self.hold.grant.entry.sequence
    }

    /// A number to send with each write, so that the resource can refuse a holder that has been overtaken.
    ///
    /// An exclusive grant's fence is above that of every earlier grant of the same name at the same
    /// address. See [`FenceGate`](crate::FenceGate).
    pub fn fence(&self) -> u64 {
        self.hold.grant.fence
    }

    /// For a [`Semaphore`](crate::Semaphore), the slot in `0..n` that no other holder has, or the lowest of several.
    pub fn slot(&self) -> Option<u32> {
        self.hold.grant.entry.slot()
    }

    /// The members of a [`Pool`](crate::Pool), or the slots of a semaphore, that this holder has to itself. They are
    /// in the order of its list.
    pub fn members(&self) -> Vec<String> {
        self.hold.grant.entry.members()
    }

    /// For a [recorded](crate::Acquire::record) hold, how the last one of this lock ended, if there was one.
    pub fn previous(&self) -> Option<Outcome> {
        self.previous
    }

    /// Sets what the record will say when this hold is released. A loss, `max_hold` or a panic overrides it.
    pub fn set_outcome(&self, outcome: Outcome) {
        self.handle().update_record(|record| record.outcome = Some(outcome));
    }

    /// Sets an exit code for the record to show. It does not change the outcome.
    pub fn set_exit_code(&self, code: i32) {
        self.handle().update_record(|record| record.exit_code = Some(code));
    }

    /// Says that the hold will end within this time from now, for [`TicketInfo::deadline`](crate::TicketInfo::deadline)
    /// to show. Keeping to it is up to you. [`max_hold`](crate::Acquire::max_hold) does both.
    pub fn announce_deadline(&self, within: Duration) {
        self.handle().announce_deadline(within);
    }

    /// The TTL that the service granted. A local directory and memory have none.
    pub fn ttl(&self) -> Option<Duration> {
        self.hold.grant.lease.ttl()
    }

    /// How long until the hold is lost if the service says nothing more, or `None` without a lease.
    ///
    /// On a healthy link this stays above a third of the TTL. Work that needs time to stop can begin
    /// stopping when it runs low. It is zero once the hold is lost.
    pub fn lease_left(&self) -> Option<Duration> {
        self.ttl().map(|_| self.handle().check_hold().unwrap_or_default())
    }

    /// For a local directory, a descriptor that keeps the ticket standing if this process dies.
    ///
    /// Pass it to a process that will stop the work in that event: the lock moves on once every copy is
    /// closed. It keeps this client's other tickets of the same name too, and a release still ends each at
    /// once. It is closed on `exec`; do not read, write or lock it. Other addresses give `None`.
    ///
    /// On macOS and Windows it keeps all of this client's tickets. On Windows it is an `OwnedHandle`.
    pub fn keep_alive(&self) -> Result<Option<OwnedFd>> {
        self.runtime().check_process()?;
        let Some(evidence) = &self.hold.grant.evidence else { return Ok(None) };
        // The file is closed only after the hold has been marked as lost.
        let Some(file) = evidence.upgrade() else { return self.handle().check_hold().map(|_| None) };
        (*file).as_ref().try_clone().map(|copy| Some(copy.into())).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot copy the descriptor of {:?}: {error}", self.name()))
                .with_source(error)
        })
    }

    /// Whether the hold is lost. This reads the clock, so it is right straight after a pause or a suspend.
    pub fn is_lost(&self) -> bool {
        self.handle().check_hold().is_err()
    }

    /// Resolves, with the reason, when the hold is lost. It stays lost.
    ///
    /// When the service falls silent, that is before it can pass the lock on. When the ticket is removed
    /// by force, it is as soon as the service tells us. Cancel safe.
    pub async fn lost(&self) -> Error {
        self.handle().lost().await
    }

    /// Whether someone has asked the holder to leave.
    pub fn is_revoked(&self) -> bool {
        self.handle().plea().is_some()
    }

    /// Whether the revocation came from [`Client::ask_to_release`](crate::Client::ask_to_release).
    pub fn is_asked_to_release(&self) -> bool {
        self.handle().plea() == Some(Plea::Release)
    }

    /// Resolves when someone asks the holder to leave. The lock is still held. Cancel safe.
    pub async fn revoked(&self) {
        self.handle().revoked().await;
    }

    /// Who has asked the holder to leave, and why. If it [is revoked](Self::is_revoked), this asks the service, for
    /// as long as the hold lasts. A revoker that is not fairlock does not say. Cancel safe.
    pub async fn revocation(&self) -> Option<Revocation> {
        self.handle().plea()?;
        let read = async {
            match self.handle().revocation(&self.hold.grant).await {
                // The ticket has gone, and the news of that is on its way.
                Err(error) if error.kind() == ErrorKind::Revoked => std::future::pending().await,
                why => why.ok()?,
            }
        };
        tokio::select! {
            biased;
            why = read => why,
            _ = self.lost() => None,
        }
    }

    /// Gives a new guard for the same grant, if the service shows within `within` that this guard's ticket
    /// never ceased to stand. Nobody else can then have held the lock.
    ///
    /// This is for work that can be paused: stop it when the guard is [lost](Self::lost), or better when
    /// [`lease_left`](Self::lease_left) runs low, and go on under the new guard. That one has the ticket, with
    /// the same fence and any `max_hold`. This one is lost from then on, and dropping it does nothing.
    ///
    /// The error is [`Lost`](crate::ErrorKind::Lost), and this guard then keeps whatever is left. Cancel safe.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn step() {}
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
    /// # let client = fairlock::Client::connect("mem://regain").await?;
    /// let mut guard = client.mutex("import")?.lock().await?;
    /// for _ in 0..3 {
    ///     if guard.is_lost() {
    ///         guard = guard.regain(Duration::from_secs(60)).await?;
    ///     }
    ///     step().await;
    /// }
    /// # guard.release().await }
    /// ```
    pub async fn regain(&self, within: Duration) -> Result<Self> {
        Self::regain_all(std::slice::from_ref(self), within).await.map(|mut guards| guards.swap_remove(0))
    }

    /// No ticket passes on before all are confirmed, so that a failure leaves each with its old guard.
    pub(super) async fn regain_all(guards: &[Self], within: Duration) -> Result<Vec<Self>> {
        let Some(runtime) = guards.first().map(Self::runtime) else { return Ok(Vec::new()) };
        let confirm_all = async {
            loop {
                let epochs =
                    try_join_all(guards.iter().map(|guard| guard.handle().confirm(&guard.hold.grant)))
                        .await?;
                if guards
                    .iter()
                    .zip(&epochs)
                    .all(|(guard, &epoch)| guard.hold.grant.lease.fresh_epoch() == Some(epoch))
                {
                    return Ok::<_, Error>(epochs);
                }
            }
        };
        let epochs = runtime.within(Some(runtime.now() + within), confirm_all).await.ok_or_else(|| {
            Error::new(
                ErrorKind::Lost,
                format!("the lock was lost: the service did not confirm it within {within:?}"),
            )
        })??;
        // One may have gone while another was being confirmed.
        guards.iter().try_for_each(|guard| guard.handle().check_regainable())?;
        let replace = |(Self { hold, entered, previous }, epoch): (&Self, _)| {
            let new = Self::new(hold.handle.replace(epoch)?, hold.grant.clone(), hold.reentry.clone());
            Ok(Self { entered: entered.clone(), previous: *previous, ..new })
        };
        guards.iter().zip(epochs).map(replace).collect()
    }

    /// Releases the lock, and confirms that the hold was unbroken.
    ///
    /// The error is [`Lost`](crate::ErrorKind::Lost) if it was not, and
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if it was but the service has not confirmed the
    /// release within the connect timeout. Whatever happens, and if this is cancelled, the release goes on.
    pub async fn release(self) -> Result<()> {
        let (state, unbroken) = (self.handle().state.clone(), self.handle().check_hold().map(drop));
        let runtime = &state.runtime;
        self.handle().update_record(|record| record.is_released = true);
        drop(self.entered);
        if !runtime.assist(|| Arc::into_inner(self.hold).is_some_and(|hold| hold.handle.has_ticket())) {
            return unbroken;
        }
        if unbroken.is_err() {
            runtime.within(Some(runtime.now() + SETTLE), state.released()).await;
            return unbroken;
        }
        state.released().await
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
