//! PostgreSQL beneath the driver: starting, resuming, keeping and ending a session, one attempt at a time.
//!
//! A heartbeat sets the session's expiry to a TTL after the server's present time, which is later than its sending.
//! Only an expired session is ended by others, under its row's lock and for good. A server that has restarted ends
//! none before it has given each a new TTL.
//!
//! A promoted standby or a restored store may lack the latest commits, among them the end of our session. So a session
//! goes on there only if its lease shows that it cannot have been ended, and all its tickets and claims have arrived.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::call::{Call, Reply};
use super::door::{Attempt, Door};
use super::link::Link;
use super::listener::Listener;
use super::login::Login;
use super::news::News;
use super::options::Options;
use super::schema::VERSION;
use super::site::{self, Found, Site};
use super::wire::{Target, Wire};
use super::{fault, install, statements};
use crate::driver::connection::Connection;
use crate::driver::service::{Begun, Fault, Service, Way};
use crate::driver::session::Driver;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::lock;
use crate::runtime::{Moment, Runtime};
use crate::store::lease::DEFAULT_TTL;

/// Between two tries to delete a ticket that a user's transaction has locked.
pub(super) const PINNED_PAUSE: Duration = Duration::from_millis(20);
/// How long a waiter that has met a crowd stands back before each try to reconnect.
const HOLDERS_HEAD_START: Duration = Duration::from_secs(1);
/// How long a store that has vanished is given to come back. A restore drops the schema before it makes it.
const RESTORE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Postgres {
    options: Options,
    runtime: Arc<dyn Runtime>,
    /// One for each member.
    doors: Vec<Door>,
    memory: Mutex<Memory>,
    has_warned_of_ttl: AtomicBool,
}

/// What this client has seen at its address.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    NoStoreYet,
    Store,
    /// When it first found the store gone.
    Vanished(Moment),
}

pub(super) struct State {
    pub(super) session: i64,
    /// None if the store had not been made. Such a session has no row, and ends once there is a store.
    era: Mutex<Option<Era>>,
    /// A session of a role that may only read has no row and no era either.
    pub(super) is_reader: bool,
    pub(super) news: Arc<News>,
}

/// One run of one server.
#[derive(Clone, Copy, PartialEq)]
struct Era {
    id: i64,
    /// Rises with each failover.
    lineage: i64,
}

impl Era {
    fn of(reply: &Reply) -> Result<Self> {
        Ok(Self { id: reply.get("_era")?, lineage: reply.get("_lineage")? })
    }
}

impl State {
    pub(super) fn era(&self) -> Option<i64> {
        (!self.is_reader).then(|| lock(&self.era).map_or(0, |era| era.id))
    }

    pub(super) fn has_row(&self) -> bool {
        lock(&self.era).is_some()
    }
}

/// An answer counts only in the era that gave it: the next may have forgotten it.
pub(super) async fn send(driver: &Driver<Postgres>, link: &Link, call: &Call) -> Result<Reply, Fault> {
    let wire = link.wire(driver).await?;
    let era = driver.state.era();
    let reply = wire.query(call.by(era, driver.state.session)).await;
    if matches!(reply, Err(Fault::Expired)) && wire.is_direct && driver.state.news.may_hold() {
        // If the store has been dropped, whoever makes the next must see that a holder has yet to stop.
        wire.linger(driver.ttl);
    }
    if era == driver.state.era() {
        reply
    } else {
        Err(Fault::Passing("another server has taken over".into()))
    }
}

impl Postgres {
    pub(super) fn new(options: Options, runtime: Arc<dyn Runtime>) -> Self {
        let doors = options.server.members.iter().map(|_| Door::new(runtime.clone())).collect();
        Self { options, runtime, doors, memory: Memory::NoStoreYet.into(), has_warned_of_ttl: false.into() }
    }

    fn knew_a_store(&self) -> bool {
        *lock(&self.memory) != Memory::NoStoreYet
    }

    fn note_vanished(&self) {
        let mut memory = lock(&self.memory);
        if *memory == Memory::Store {
            *memory = Memory::Vanished(self.runtime.now());
        }
    }

    /// Connects to a member that takes writes.
    async fn connect(
        &self,
        way: &Way<(Login, Option<Login>)>,
        is_urgent: bool,
    ) -> Result<(Attempt<'_>, Site), Fault> {
        let target =
            Target { server: &self.options.server, login: &way.credentials.0, schema: &self.options.schema };
        let dial = |turn| Wire::open(&self.runtime, target, way.member, turn);
        let mut wire = self.doors[way.member].enter(is_urgent, dial).await?;
        let site = site::survey(&wire).await?;
        wire.is_direct = site.is_direct;
        Ok((wire, site))
    }

    /// Connects for a session that has begun.
    pub(super) async fn reconnect<'a>(
        driver: &'a Driver<Self>,
        way: &Way<(Login, Option<Login>)>,
    ) -> Result<Attempt<'a>, Fault> {
        let is_urgent = driver.lease.fresh_epoch().is_some();
        let (wire, site) = driver.service.connect(way, is_urgent).await?;
        if driver.state.has_row() {
            if site.found != Found::Store {
                return Err(Fault::Expired);
            }
            settle(&wire, &statements::set_up(driver.state.session)).await?;
        }
        Ok(wire)
    }

    /// Whether the store has been made. With `create` it is made now.
    pub(super) async fn has_store(&self, wire: &Wire, create: bool) -> Result<bool, Fault> {
        let memory = *lock(&self.memory);
        if create && let Memory::Vanished(since) = memory {
            sleep(since + RESTORE_PATIENCE - self.runtime.now()).await;
        }
        if site::survey(wire).await?.found != Found::NoStore {
            return Ok(true);
        }
        if create {
            install::create(wire, self.knew_a_store()).await?;
        }
        Ok(create)
    }

    /// Makes the session's row, and gives the era and the TTL that was granted.
    async fn open_session(
        &self,
        wire: &Wire,
        found: Found,
        session: i64,
        ttl: Duration,
    ) -> Result<(Era, Duration), Fault> {
        if found == Found::OldStore {
            install::upgrade(wire, self.knew_a_store()).await?;
        }
        settle(wire, &statements::set_up(session)).await?;
        let open = Call::to("open_session").number(VERSION).number(ttl.as_millis() as i64);
        let reply = wire.query(open.by(None, session)).await?;
        self.check_version(&reply)?;
        *lock(&self.memory) = Memory::Store;
        let granted = Duration::from_millis(reply.get::<i64>("_ttl_ms")?.unsigned_abs());
        let is_cut = granted.as_millis() < ttl.as_millis() && ttl != DEFAULT_TTL;
        if is_cut && !self.has_warned_of_ttl.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the TTL is {granted:?}, not {ttl:?}, since {} grants no more; to allow it, run UPDATE {}.store SET \
                 longest_ttl = '{ttl:?}'",
                self.address(),
                self.options.schema
            );
        }
        Ok((Era::of(&reply)?, granted))
    }

    fn check_version(&self, reply: &Reply) -> Result<()> {
        let version: i64 = reply.get::<Option<_>>("_version")?.unwrap_or(VERSION);
        if version <= VERSION {
            return Ok(());
        }
        let message =
            format!("the schema at {} has version {version}; upgrade fairlock to use it", self.address());
        Err(Error::new(ErrorKind::Io, message))
    }
}

/// Gives a direct connection its state. A pooler's would pass to other clients.
async fn settle(wire: &Wire, script: &str) -> Result<(), Fault> {
    if !wire.is_direct {
        return Ok(());
    }
    wire.run(wire.schema.fill(script)).await?.map_err(|error| wire.fault(&error))
}

/// Whether the store has every ticket and claim that the session counts on.
async fn has_all(wire: &Wire, state: &State) -> Result<bool, Fault> {
    let reply = wire.query(statements::own_tickets(state.session)).await?;
    let stored: BTreeMap<i64, &[u8]> =
        reply.list("_requests")?.into_iter().zip(reply.list("_datas")?).collect();
    let standing = state.news.standing();
    Ok(standing
        .iter()
        .all(|(request, own)| stored.get(request).is_some_and(|data| own.read(|own| own.fits(data)))))
}

#[async_trait]
impl Service for Postgres {
    type Credentials = (Login, Option<Login>);
    type Wire = Link;
    type State = State;

    /// The server makes them one after another, and a heartbeat waits behind them.
    const MOST_JOINS: usize = 8;

    fn address(&self) -> &str {
        &self.options.server.shown
    }

    fn members(&self) -> Vec<String> {
        self.options.server.members.iter().map(ToString::to_string).collect()
    }

    fn spreads(&self) -> bool {
        self.options.server.spreads
    }

    fn reads_files(&self) -> bool {
        true
    }

    fn credentials(&self) -> Result<Self::Credentials> {
        Ok((Login::read(&self.options.server)?, self.options.listen.as_ref().map(Login::read).transpose()?))
    }

    /// A session whose reply was lost holds nothing, and expires.
    async fn begin(&self, way: Way<Self::Credentials>, mut ttl: Duration) -> Result<Begun<Self>, Fault> {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        // The session 1 has the reservations.
        let session = ((high ^ low) >> 1).cast_signed().max(2);
        let (wire, site) = self.connect(&way, false).await?;
        if let Some(other) = &self.options.other_schema {
            site::check_other_schema(&wire, other).await?;
        }
        let mut era = None;
        if site.is_reader {
            self.check_version(&wire.query(statements::version()).await?)?;
        } else if site.found != Found::NoStore {
            let opened = self.open_session(&wire, site.found, session, ttl).await;
            let (opened_in, granted) = opened.map_err(|fault| match fault {
                Fault::Expired => Fault::Unknown(fault::INCOMPLETE.into()),
                fault => fault,
            })?;
            era = Some(opened_in);
            ttl = ttl.min(granted);
        } else if self.knew_a_store() {
            self.note_vanished();
            settle(&wire, statements::SHOW_USE).await?;
        }
        let state = State { session, era: era.into(), is_reader: site.is_reader, news: Arc::default() };
        Ok(Begun { state, wire: Link::new(wire.finish(), way), ttl })
    }

    async fn resume(driver: &Driver<Self>, way: Way<Self::Credentials>) -> Result<Link, Fault> {
        let state = &driver.state;
        if state.news.waits_in_a_crowd() {
            sleep(HOLDERS_HEAD_START).await;
        }
        let wire = Self::reconnect(driver, &way).await?;
        if !state.has_row() {
            return Ok(Link::new(wire.finish(), way));
        }
        let reply = wire.query(Call::to("resume_session").by(None, state.session)).await?;
        let found = Era::of(&reply)?;
        let known = lock(&state.era).map_or(0, |era| era.lineage);
        let is_fresh = || driver.lease.fresh_epoch().is_some();
        if found.lineage < known && is_fresh() {
            return Err(Fault::Unknown("another server has taken over from it; shut it down".into()));
        }
        reply.get::<Option<Vec<i64>>>("_requests")?.ok_or(Fault::Expired)?;
        if found.lineage != known && !(has_all(&wire, state).await? && is_fresh()) {
            return Err(Fault::Expired);
        }
        *lock(&state.era) = Some(found);
        Ok(Link::new(wire.finish(), way))
    }

    async fn serve(driver: &Driver<Self>, connection: &Connection<Self>) -> Fault {
        let link = &connection.wire;
        let news = &driver.state.news;
        let _listening = link.is_direct.then(|| news.listening()).ok_or_else(|| news.doubt());
        let listen = async {
            let Options { schema, listen, .. } = &driver.service.options;
            match listen.as_ref().zip(link.listeners_login()) {
                Some((server, login)) if !link.is_direct && driver.state.has_row() => {
                    Listener { driver, link, target: Target { server, login, schema } }.keep().await
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            Err(fault) = link.serve(driver) => fault,
            never = Box::pin(listen) => match never {},
        }
    }

    /// A link that rests sends it when it wakes to look, unless that is too late.
    fn next_beat(driver: &Driver<Self>, last: Moment) -> Moment {
        last + driver.ttl / if driver.current().wire.is_resting() { 3 } else { 8 }
    }

    async fn beat(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        let since = driver.runtime.now();
        if driver.state.has_row() {
            send(driver, link, &Call::to("renew_session")).await?;
        } else {
            site::survey(&*link.wire(driver).await?).await?;
        }
        driver.lease.renew(since);
        Ok(())
    }

    async fn end(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        let end = Call::to("end_session");
        while driver.state.has_row() && !send(driver, link, &end).await?.get::<bool>("_is_gone")? {
            sleep(PINNED_PAUSE).await;
        }
        Ok(())
    }
}
