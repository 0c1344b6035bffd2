//! The simulated service, beneath the library's own driver: members, messages, heartbeats and expiry.
//!
//! Each call travels alone, so calls overtake each other. The service expires a session exactly one TTL
//! after the last heartbeat that reached it, which is the earliest that a real one may.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::yield_now;

use super::kinds::{Event, Quirk};
use super::ledger::{Departure, SessionFacts};
use super::process::{Counted, Process};
use super::world::{LATEST, Millis, World};
use crate::driver::service::{Begun, Fault, Service, Way};
use crate::driver::session::Driver;
use crate::model::error::Result;

/// The service grants no less than this, whatever is asked.
const SHORTEST_TTL: Millis = 800;

pub(super) struct Simulated(pub(super) Process);

/// A session's requests.
#[derive(Clone)]
pub(super) struct Requests {
    pub(super) process: Process,
    pub(super) session: usize,
    pub(super) driver: Arc<Driver<Simulated>>,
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

impl Simulated {
    /// A message's trip to or from `member`.
    async fn travel(&self, member: usize) -> Result<(), Fault> {
        let world = &self.0.world;
        travel(&self.0).await;
        let (silent_until, down_until) = world.ledger().members[member];
        world.sleep_until(silent_until).await;
        if world.now() < down_until { Err(Fault::Unknown("it is down".into())) } else { Ok(()) }
    }

    async fn reach_service(&self, member: usize, session: usize, access: Access) -> Result<(), Fault> {
        let world = &self.0.world;
        self.travel(member).await?;
        let needs_session = access == Access::Own || !world.profile.reads_outlive_sessions;
        if needs_session && world.ledger().sessions[session].is_over {
            self.travel(member).await?;
            world.log(format_args!("p{} learns that s{session} is over", self.0.id));
            return Err(Fault::Expired);
        }
        Ok(())
    }

    async fn reach_client(&self, member: usize) -> Result<(), Fault> {
        let world = &self.0.world;
        self.travel(member).await?;
        if world.takes(Quirk::PauseInFlight, 50) {
            self.0.pause(world.draw(1..=world.profile.ttl * 3 / 2));
            yield_now().await;
        }
        Ok(())
    }

    /// Has the service carry out `operation`, if the request gets there.
    pub(super) async fn send<T>(
        &self,
        (member, session): (usize, usize),
        access: Access,
        operation: impl FnOnce() -> T,
    ) -> Result<T, Fault> {
        self.reach_service(member, session, access).await?;
        let answer = operation();
        if self.0.world.takes(Quirk::LostReply, 20) {
            self.0.suffer(self.0.world.span(6).min(LATEST)).await;
            return Err(Fault::Unknown("the reply was lost".into()));
        }
        self.reach_client(member).await.map(|()| answer)
    }
}

#[async_trait]
impl Service for Simulated {
    type Credentials = ();
    /// The member.
    type Wire = usize;
    /// The session.
    type State = usize;

    const MOST_JOINS: usize = 2;

    fn address(&self) -> &str {
        "the simulation"
    }

    fn members(&self) -> Vec<String> {
        (0..self.0.world.profile.members).map(|member| format!("m{member}")).collect()
    }

    fn seed(&self) -> u64 {
        self.0.world.draw(0..=u64::MAX)
    }

    fn reads_files(&self) -> bool {
        false
    }

    fn credentials(&self) -> Result<()> {
        Ok(())
    }

    async fn begin(&self, way: Way<()>, ttl: Duration) -> Result<Begun<Self>, Fault> {
        let (world, ttl) = (&self.0.world, (ttl.as_millis() as Millis).max(SHORTEST_TTL));
        self.travel(way.member).await?;
        let (since, process) = (world.now(), self.0.id);
        let facts = SessionFacts {
            process,
            ttl,
            expires_at: since + ttl,
            is_over: false,
            confirmed_at: since,
            woken_after: 0,
        };
        let session = world.ledger().sessions.len();
        world.ledger().sessions.push(facts);
        world.log(format_args!("p{process} opens s{session} on m{} with a TTL of {ttl}", way.member));
        tokio::spawn(expire(world.clone(), session));
        self.travel(way.member).await?;
        Ok(Begun { state: session, wire: way.member, ttl: Duration::from_millis(ttl) })
    }

    async fn resume(driver: &Driver<Self>, way: Way<()>) -> Result<usize, Fault> {
        let world = &driver.service.0.world;
        driver.service.send((way.member, driver.state), Access::Read, || {}).await?;
        world.log(format_args!("s{} goes on with m{}", driver.state, way.member));
        world.saw(Event::Resumed);
        Ok(way.member)
    }

    async fn beat(driver: &Driver<Self>, &member: &usize) -> Result<(), Fault> {
        let (process, session, ttl) = (&driver.service.0, driver.state, driver.ttl.as_millis() as Millis);
        let (world, sent) = (&process.world, process.world.now());
        let extend = || {
            let facts = &mut world.ledger().sessions[session];
            facts.expires_at = facts.expires_at.max(world.now() + ttl);
        };
        driver.service.send((member, session), Access::Own, extend).await?;
        if world.ledger().has_holder(session) && world.takes(Quirk::PauseInRenewal, 3) {
            process.pause(world.draw(ttl * 7 / 10..=ttl));
            yield_now().await;
        }
        driver.lease.renew(process.moment(sent));
        world.check_renewal(session, sent);
        Ok(())
    }

    async fn end(driver: &Driver<Self>, &member: &usize) -> Result<(), Fault> {
        let end = || driver.service.0.world.end_session(driver.state, Departure::Closed);
        driver.service.send((member, driver.state), Access::Own, end).await
    }
}

impl Requests {
    pub(super) fn world(&self) -> &World {
        &self.process.world
    }

    pub(super) fn facts<R>(&self, look: impl FnOnce(&mut SessionFacts) -> R) -> R {
        look(&mut self.world().ledger().sessions[self.session])
    }

    /// Has the service carry out `operation`, once more for each reply that is lost.
    pub(super) async fn call<T>(&self, access: Access, mut operation: impl FnMut() -> T) -> Result<T> {
        loop {
            let service = &self.driver.service;
            let attempt = self
                .driver
                .attempt(|connection| service.send((connection.wire, self.session), access, &mut operation));
            if let Some(answer) = attempt.await? {
                return Ok(answer);
            }
        }
    }

    /// Leaves a watch on the service, and brings back what it sees. It ends with its connection, as `None`.
    pub(super) async fn watch<T>(&self, change: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let (driver, _watch) = (&self.driver, Counted::new(&self.process, |health| &mut health.watches));
        let connection = driver.while_live(driver.connection()).await?;
        let watching = driver.exchange(&connection, || async {
            driver.service.reach_service(connection.wire, self.session, Access::Read).await?;
            let seen = change.await?;
            let departures = self.world().ledger().departures;
            driver.service.reach_client(connection.wire).await?;
            self.facts(|facts| facts.woken_after = facts.woken_after.max(departures));
            Ok(seen)
        });
        match driver.while_live(watching).await? {
            Err(Fault::Expired) => Err(driver.give_up(Fault::Expired)),
            seen => Ok(seen.ok()),
        }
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
