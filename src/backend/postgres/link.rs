//! A session's way to one member.
//!
//! On a crowded server, a session that only waits hangs up between its requests, and so leaves the last connections
//! to holders and to the application. Its tickets are rows, and keep their places. It hears nothing while it rests,
//! so it wakes now and then to look and to send its heartbeat.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::call::{Call, Reply};
use super::connector::{Connector, Logins};
use super::login::Login;
use super::site;
use super::state::State;
use super::wire::Wire;
use crate::driver::service::{Fault, Way};
use crate::runtime::watched::Watched;

/// How long a session has to wait before it counts as a waiter.
const IDLE: Duration = Duration::from_millis(50);
/// For each ticket that has yet to leave, up to ten.
const REST: Duration = Duration::from_millis(300);
/// How long a waiter that has found room goes without asking again.
const ROOM_LIFE: Duration = Duration::from_secs(10);

pub(super) struct Link {
    /// None while it rests. The lock is fair, so requests keep their order while one of them connects.
    wire: Mutex<Option<Arc<Wire>>>,
    is_resting: Watched<bool>,
    connector: Arc<Connector>,
    way: Way<Logins>,
    pub(super) state: Arc<State>,
    pub(super) is_direct: bool,
}

impl Link {
    pub(super) fn new(connector: &Arc<Connector>, state: &Arc<State>, way: Way<Logins>, wire: Wire) -> Self {
        Self {
            is_direct: wire.is_direct,
            wire: Mutex::new(Some(Arc::new(wire))),
            is_resting: Watched::default(),
            connector: connector.clone(),
            way,
            state: state.clone(),
        }
    }

    /// An answer counts only in the era that gave it: the next may have forgotten it.
    pub(super) async fn send(&self, call: &Call) -> Result<Reply, Fault> {
        let wire = self.wire().await?;
        let era = self.state.era();
        let reply = wire.query(call.by(era, self.state.session)).await;
        if matches!(reply, Err(Fault::Expired)) && self.is_direct && self.state.news.may_hold() {
            // If the store has been dropped, whoever makes the next must see that a holder has yet to stop.
            wire.linger(self.state.ttl);
        }
        if era != self.state.era() {
            return Err(Fault::Passing("another server has taken over".into()));
        }
        reply
    }

    /// For the address's `listen`.
    pub(super) fn listeners_login(&self) -> Option<&Login> {
        self.way.credentials.listener.as_ref()
    }

    pub(super) fn is_resting(&self) -> bool {
        self.is_resting.read(|is_resting| *is_resting)
    }

    /// The connection, which is made anew after a rest. If the server has restarted, the era tells.
    pub(super) async fn wire(&self) -> Result<Arc<Wire>, Fault> {
        let mut kept = self.wire.lock().await;
        if let Some(wire) = &*kept {
            return Ok(wire.clone());
        }
        let wire = match Box::pin(self.connector.reconnect(&self.way, &self.state, false)).await {
            Ok(attempt) if attempt.is_direct => attempt.finish(),
            Ok(_) => return Err(Fault::Unknown("a pooler has taken the server's place".into())),
            // The driver will try with the password as it is now.
            Err(Fault::Refused(error)) => return Err(Fault::Unknown(error.to_string())),
            Err(fault) => return Err(fault),
        };
        self.state.news.doubt();
        self.is_resting.set(false);
        Ok(kept.insert(Arc::new(wire)).clone())
    }

    /// Passes on the notifications, and rests when that is due.
    pub(super) async fn serve(&self, on_waking: impl Fn()) -> Result<Infallible, Fault> {
        let news = &self.state.news;
        loop {
            let wire = self.wire().await?;
            on_waking();
            let _hang_up = HangUp(&wire);
            let hearing = async {
                loop {
                    let payload = wire.hear(self.state.session).await?;
                    if self.is_direct {
                        news.heed(&payload, self.connector.runtime.now());
                    }
                }
            };
            tokio::select! {
                biased;
                outcome = hearing => return outcome,
                outcome = self.let_go(&wire), if self.is_direct => outcome?,
            }
            wire.hang_up();
            let woken = self.is_resting.when(|is_resting| !is_resting);
            let _ = timeout(REST * self.state.waits.take_depth(), woken).await;
        }
    }

    /// Returns once the link has given up `wire`, at a moment when no request uses it.
    async fn let_go(&self, wire: &Arc<Wire>) -> Result<(), Fault> {
        let state = &self.state;
        loop {
            state.waits.sleep_began().await;
            sleep(IDLE).await;
            if !state.only_waits() {
                continue;
            }
            let is_crowded = site::is_crowded(wire).await?;
            state.waits.note_crowding(is_crowded);
            if !is_crowded {
                sleep(ROOM_LIFE).await;
            }
            while is_crowded && state.only_waits() {
                // The two users are the link and our caller.
                if self.wire.lock().await.take_if(|wire| Arc::strong_count(wire) == 2).is_some() {
                    self.is_resting.set(true);
                    return Ok(());
                }
                sleep(IDLE).await;
            }
        }
    }
}

/// A connection that has been given up must not take one of the server's places until the next is found.
struct HangUp<'a>(&'a Wire);

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}
