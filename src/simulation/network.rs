//! A session's connection to the simulated service: messages, heartbeats and expiry.
//!
//! Each call travels alone, so calls overtake each other. The service expires a session exactly one TTL
//! after the last heartbeat that reached it, which is the earliest that a real one may.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::timeout;

use super::kinds::{Event, Quirk};
use super::ledger::{Departure, SessionFacts};
use super::process::{Counted, Process};
use super::world::{LATEST, Millis, World};
use crate::model::error::Result;
use crate::runtime::Runtime;
use crate::store::lease::Lease;

/// The service grants no less than this, whatever is asked.
const SHORTEST_TTL: Millis = 800;

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) process: Process,
    pub(super) session: usize,
    pub(super) lease: Arc<Lease>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Refused once the session is over.
    Own,
}

/// One message's trip, either way.
pub(super) async fn travel(process: &Process) {
    let world = &process.world;
    if world.takes(Quirk::LateMessage, 25) {
        process.suffer(world.span(3).min(LATEST)).await;
    }
    world.sleep(world.draw(0..=world.profile.latency)).await;
    while let Some(until) =
        Some(process.health(|health| health.cut_until)).filter(|&until| until > world.now())
    {
        world.sleep_until(until).await;
    }
}

impl Connection {
    pub(super) async fn open(process: &Process, ttl: Millis) -> Self {
        let (world, ttl) = (&process.world, ttl.max(SHORTEST_TTL));
        travel(process).await;
        let since = world.now();
        let session = {
            let sessions = &mut world.ledger().sessions;
            sessions.push(SessionFacts {
                process: process.id,
                ttl,
                expires_at: since + ttl,
                is_over: false,
                confirmed_at: since,
                woken_after: 0,
            });
            sessions.len() - 1
        };
        world.log(format_args!("p{} opens s{session} with a TTL of {ttl}", process.id));
        tokio::spawn(expire(world.clone(), session));
        travel(process).await;
        let lease =
            Lease::timed(Arc::new(process.clone()), Duration::from_millis(ttl), process.moment(since));
        let connection = Self { process: process.clone(), session, lease };
        process.spawn(Box::pin(connection.clone().keep_alive(since, ttl)));
        connection
    }

    pub(super) fn world(&self) -> &World {
        &self.process.world
    }

    pub(super) fn facts<R>(&self, look: impl FnOnce(&mut SessionFacts) -> R) -> R {
        look(&mut self.world().ledger().sessions[self.session])
    }

    /// Has the service carry out `operation`, once more for each reply that is lost.
    pub(super) async fn call<T>(&self, access: Access, mut operation: impl FnMut() -> T) -> Result<T> {
        let world = self.world();
        self.while_open(async {
            loop {
                self.reach_service(access).await?;
                let answer = operation();
                if !world.takes(Quirk::LostReply, 20) {
                    self.reach_client().await;
                    return Ok(answer);
                }
                self.process.suffer(world.span(6).min(LATEST)).await;
            }
        })
        .await
    }

    /// Leaves a watch on the service, and brings back what it sees.
    pub(super) async fn watch<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let _watch = Counted::new(&self.process, |health| &mut health.watches);
        self.while_open(async {
            self.reach_service(Access::Read).await?;
            let seen = change.await;
            let departures = self.world().ledger().departures;
            self.reach_client().await;
            self.facts(|facts| facts.woken_after = facts.woken_after.max(departures));
            seen
        })
        .await
    }

    async fn while_open<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            why = self.lease.ended() => Err(why),
            result = work => result,
        }
    }

    async fn reach_service(&self, access: Access) -> Result<()> {
        travel(&self.process).await;
        let needs_session = access == Access::Own || !self.world().profile.reads_outlive_sessions;
        if needs_session && self.facts(|facts| facts.is_over) {
            travel(&self.process).await;
            self.world().log(format_args!("p{} learns that s{} is over", self.process.id, self.session));
            return Err(self.lease.expire());
        }
        Ok(())
    }

    async fn reach_client(&self) {
        travel(&self.process).await;
        if self.world().takes(Quirk::PauseInFlight, 50) {
            self.process.pause(self.world().draw(1..=self.world().profile.ttl * 3 / 2));
            yield_now().await;
        }
    }

    async fn keep_alive(self, mut sent: Millis, ttl: Millis) {
        let world = self.world();
        let patience = Duration::from_millis(if world.profile.gives_up { ttl } else { ttl * 100 });
        let beats = async {
            loop {
                world.sleep_until(sent + ttl / 4).await;
                sent = world.now();
                let beat = self.call(Access::Own, || {
                    self.facts(|facts| facts.expires_at = facts.expires_at.max(world.now() + ttl));
                });
                let Ok(answer) = timeout(patience, beat).await else {
                    world.saw(Event::SessionGivenUp);
                    return Err::<(), _>(self.lease.expire());
                };
                answer?;
                if world.ledger().has_holder(self.session) && world.takes(Quirk::PauseInRenewal, 3) {
                    self.process.pause(world.draw(ttl * 7 / 10..=ttl));
                    yield_now().await;
                }
                self.lease.renew(self.process.moment(sent));
                world.check_renewal(self.session, sent);
            }
        };
        self.while_open(beats).await.unwrap_err();
    }
}

async fn expire(world: Arc<World>, session: usize) {
    loop {
        let SessionFacts { is_over, expires_at, .. } = world.ledger().sessions[session];
        if is_over {
            return;
        }
        if world.now() >= expires_at {
            world.saw(Event::SessionExpired);
            return world.end_session(session, Departure::Expired);
        }
        world.sleep_until(expires_at).await;
    }
}
