//! One attempt to connect at a time, for each member.
//!
//! A pooler with no free connection takes our login and then keeps us waiting. It keeps our place even if we hang up,
//! so each new attempt would take one more from the application. A connection that is still owed an answer is
//! therefore parked when its attempt is given up, and the next attempt goes on with it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::wire::Wire;
use crate::driver::dialer::NO_ANSWER;
use crate::driver::service::Fault;
use crate::runtime::watched::lock;
use crate::runtime::{Moment, Runtime};

/// After this long, the network is the likelier cause of the silence.
const LONGEST_STAY: Duration = Duration::from_secs(30);
/// How long a parked connection waits for the next attempt once it has had its answer.
const LINGER: Duration = Duration::from_secs(2);
const KEPT_WAITING: &str = "it has taken the login, and gives no answer; if it is a pooler, its pool is busy";

pub(super) struct Door {
    runtime: Arc<dyn Runtime>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The attempts under way, and how many of them have logged in.
    attempts: usize,
    logins: usize,
    dials: usize,
    /// With the time at which it is given up.
    parked: Option<(Wire, Moment)>,
    parkings: u64,
}

/// An attempt under way. Once [`Door::enter`] has returned it, it has its connection.
pub(super) struct Attempt<'a> {
    door: &'a Door,
    wire: Option<Wire>,
    until: Moment,
}

impl Door {
    pub(super) fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, state: Arc::default() }
    }

    /// With `is_urgent`, a lease is running out, and an earlier attempt that has heard nothing is not waited for.
    /// `dial` is told how many dials came before it.
    pub(super) async fn enter<F: Future<Output = Result<Wire, Fault>>>(
        &self,
        is_urgent: bool,
        dial: impl FnOnce(usize) -> F,
    ) -> Result<Attempt<'_>, Fault> {
        let mut attempt = self.begin(is_urgent)?;
        if attempt.wire.is_none() {
            let turn = self.count_dial();
            attempt.wire = Some(dial(turn).await?);
            lock(&self.state).logins += 1;
        }
        Ok(attempt)
    }

    fn begin(&self, is_urgent: bool) -> Result<Attempt<'_>, Fault> {
        let now = self.runtime.now();
        let mut state = lock(&self.state);
        if state.logins > 0 {
            return Err(Fault::Unknown(KEPT_WAITING.into()));
        }
        if state.attempts > 0 && !is_urgent {
            return Err(Fault::Unknown(NO_ANSWER.into()));
        }
        state.attempts += 1;
        let Some((wire, until)) = state.parked.take().filter(|(_, until)| now < *until) else {
            return Ok(Attempt { door: self, wire: None, until: now + LONGEST_STAY });
        };
        state.logins += 1;
        Ok(Attempt { door: self, wire: Some(wire), until })
    }

    fn count_dial(&self) -> usize {
        let mut state = lock(&self.state);
        state.dials += 1;
        state.dials - 1
    }

    fn park(&self, wire: Wire, until: Moment) {
        let Some(answer) = wire.owed_answer() else { return };
        let mut state = lock(&self.state);
        state.parked = Some((wire, until));
        state.parkings += 1;
        let parking = state.parkings;
        let shared = Arc::downgrade(&self.state);
        let stay = until - self.runtime.now();
        self.runtime.spawn(Box::pin(async move {
            let _ = timeout(stay, answer).await;
            sleep(LINGER).await;
            let Some(shared) = shared.upgrade() else { return };
            let mut state = lock(&shared);
            if state.parkings == parking {
                state.parked = None;
            }
        }));
    }
}

impl Attempt<'_> {
    /// The attempt has succeeded.
    pub(super) fn finish(mut self) -> Wire {
        lock(&self.door.state).logins -= 1;
        self.wire.take().expect("it has logged in")
    }
}

impl Deref for Attempt<'_> {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        self.wire.as_ref().expect("it has logged in")
    }
}

impl DerefMut for Attempt<'_> {
    fn deref_mut(&mut self) -> &mut Wire {
        self.wire.as_mut().expect("it has logged in")
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        lock(&self.door.state).attempts -= 1;
        if let Some(wire) = self.wire.take() {
            lock(&self.door.state).logins -= 1;
            self.door.park(wire, self.until);
        }
    }
}
