//! A client's way to its store: connecting to a member, and making the store and a session's row there.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::call::{Call, Reply};
use super::door::{Attempt, Door};
use super::login::Login;
use super::options::Options;
use super::schema::VERSION;
use super::site::{self, Found, Site};
use super::state::{Era, State};
use super::wire::{Target, Wire};
use super::{fault, install, statements};
use crate::driver::service::{Fault, Way};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::lock;
use crate::runtime::{Moment, Runtime};
use crate::store::lease::DEFAULT_TTL;

/// How long a store that has vanished is given to come back. A restore drops the schema before it makes it.
const RESTORE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Logins {
    pub(super) server: Login,
    /// For the address's `listen`.
    pub(super) listener: Option<Login>,
}

pub(super) struct Connector {
    pub(super) options: Options,
    pub(super) runtime: Arc<dyn Runtime>,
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

impl Connector {
    pub(super) fn new(options: Options, runtime: Arc<dyn Runtime>) -> Self {
        let doors = options.server.members.iter().map(|_| Door::new(runtime.clone())).collect();
        Self { options, runtime, doors, memory: Memory::NoStoreYet.into(), has_warned_of_ttl: false.into() }
    }

    /// Connects and starts a session. One whose reply was lost holds nothing, and expires.
    pub(super) async fn begin(&self, way: &Way<Logins>, ttl: Duration) -> Result<(Wire, State), Fault> {
        let (wire, site) = self.connect(way, false).await?;
        if let Some(other) = &self.options.other_schema {
            site::check_other_schema(&wire, other).await?;
        }
        let mut state = State::new(ttl);
        let begun = match site.found {
            Found::NoStore => self.begin_without_store(&wire).await,
            _ => self.begin_in_store(&wire, &site, &mut state).await,
        };
        match begun {
            Ok(()) => Ok((wire.finish(), state)),
            Err(Fault::Expired) => Err(Fault::Unknown(fault::INCOMPLETE.into())),
            Err(fault) => Err(fault),
        }
    }

    /// Connects for a session that has begun. See [`Door::enter`] for `is_urgent`.
    pub(super) async fn reconnect(
        &self,
        way: &Way<Logins>,
        state: &State,
        is_urgent: bool,
    ) -> Result<Attempt<'_>, Fault> {
        let (wire, site) = self.connect(way, is_urgent).await?;
        if state.has_row() {
            if site.found != Found::Store {
                return Err(Fault::Expired);
            }
            settle(&wire, &statements::set_up(state.session)).await?;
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

    fn knew_a_store(&self) -> bool {
        *lock(&self.memory) != Memory::NoStoreYet
    }

    /// Connects to a member that takes writes.
    async fn connect(&self, way: &Way<Logins>, is_urgent: bool) -> Result<(Attempt<'_>, Site), Fault> {
        let Options { server, schema, .. } = &self.options;
        let target = Target { server, login: &way.credentials.server, schema };
        let dial = |turn| Wire::open(&self.runtime, target, way.member, turn);
        let mut wire = self.doors[way.member].enter(is_urgent, dial).await?;
        let site = site::survey(&wire).await?;
        wire.is_direct = site.is_direct;
        Ok((wire, site))
    }

    async fn begin_without_store(&self, wire: &Wire) -> Result<(), Fault> {
        let memory = *lock(&self.memory);
        match memory {
            Memory::NoStoreYet => return Ok(()),
            Memory::Store => *lock(&self.memory) = Memory::Vanished(self.runtime.now()),
            Memory::Vanished(_) => {}
        }
        settle(wire, statements::SHOW_USE).await
    }

    async fn begin_in_store(&self, wire: &Wire, site: &Site, state: &mut State) -> Result<(), Fault> {
        if site.is_reader {
            state.denial = Some(fault::denied(&wire.address, "permission denied: this role may only read"));
        } else if site.found == Found::OldStore {
            match install::upgrade(wire, self.knew_a_store()).await {
                Err(Fault::Refused(error)) if error.kind() == ErrorKind::Denied => state.denial = Some(error),
                outcome => outcome?,
            }
        }
        if state.is_reader() {
            return Ok(check_version(wire, &wire.query(statements::version()).await?)?);
        }
        settle(wire, &statements::set_up(state.session)).await?;
        let open = Call::to("open_session").number(VERSION).number(state.ttl.as_millis() as i64);
        let reply = wire.query(open.by(None, state.session)).await?;
        check_version(wire, &reply)?;
        *lock(&self.memory) = Memory::Store;
        let granted = Duration::from_millis(reply.get::<i64>("_ttl_ms")?.unsigned_abs());
        self.warn_if_cut(state.ttl, granted);
        state.ttl = state.ttl.min(granted);
        state.era = Some(Era::of(&reply)?).into();
        Ok(())
    }

    fn warn_if_cut(&self, asked: Duration, granted: Duration) {
        let is_cut = granted.as_millis() < asked.as_millis() && asked != DEFAULT_TTL;
        if is_cut && !self.has_warned_of_ttl.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the TTL is {granted:?}, not {asked:?}, since {} grants no more; to allow it, run UPDATE {}.store SET \
                 longest_ttl = '{asked:?}'",
                self.options.server.shown,
                self.options.schema
            );
        }
    }
}

fn check_version(wire: &Wire, reply: &Reply) -> Result<()> {
    let version: i64 = reply.get::<Option<_>>("_version")?.unwrap_or(VERSION);
    if version <= VERSION {
        return Ok(());
    }
    let message = format!("the schema at {} has version {version}; upgrade fairlock to use it", wire.address);
    Err(Error::new(ErrorKind::Io, message))
}

/// Gives a direct connection its state. A pooler's would pass to other clients.
async fn settle(wire: &Wire, script: &str) -> Result<(), Fault> {
    if !wire.is_direct {
        return Ok(());
    }
    wire.execute(script).await
}
