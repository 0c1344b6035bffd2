//! ZooKeeper beneath the driver: starting, resuming, keeping and ending a session, one attempt at a time.

use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use super::contacts::Contacts;
use super::options::{Auth, Options};
use super::probe;
use super::site::{NOT_ZOOKEEPER, Site};
use super::wire::{
    Answer, Call, Close, Code, Confirm, Exists, Get, Greeting, Kind, Login, Pass, Route, Wire,
};
use crate::driver::address::Cluster;
use crate::driver::connection::Connection;
use crate::driver::service::{Begun, Fault, Service, Way};
use crate::driver::session::Driver;
use crate::driver::{socket, tls};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::Moment;
use crate::runtime::watched::lock;

/// Any less would leave a member too little time to answer.
const SHORTEST_TTL: Duration = Duration::from_secs(1);

pub(super) struct ZooKeeper {
    cluster: Cluster,
    auth: Auth,
    pub(super) site: Site,
}

pub(super) struct State {
    pub(super) pass: Pass,
    /// The latest change that a reply has shown.
    zxid: AtomicI64,
    /// How many wait for a change. An observer has no ticket, and still relies on the lease.
    pub(super) waits: AtomicUsize,
}

/// A connection to one member.
pub(super) struct Link {
    pub(super) wire: Arc<Wire>,
    way: Way<Route>,
    is_resumed: bool,
    /// Until it is served.
    greeting: Mutex<Option<Greeting>>,
    contacts: Mutex<Contacts>,
}

impl Link {
    fn new(way: Way<Route>, greeting: Greeting, ttl: Duration, is_resumed: bool) -> Self {
        let (contacts, greeting) = (Mutex::new(Contacts::new(ttl, way.began)), Mutex::new(Some(greeting)));
        Self { wire: Arc::default(), way, is_resumed, greeting, contacts }
    }

    /// Sends a request now.
    pub(super) fn ask<'a, C: Call>(
        &'a self,
        driver: &'a Driver<ZooKeeper>,
        call: &C,
    ) -> impl Future<Output = Result<Answer<C::Reply>, Fault>> + use<'a, C> {
        self.hear(driver, C::KIND, driver.runtime.now(), self.wire.send(call))
    }

    /// Awaits the reply to a request that was `sent` no sooner, and counts it towards the lease.
    pub(super) async fn hear<T>(
        &self,
        driver: &Driver<ZooKeeper>,
        kind: Kind,
        sent: Moment,
        reply: impl Future<Output = Answer<T>>,
    ) -> Result<Answer<T>, Fault> {
        let answer = reply.await;
        let kind = match answer {
            Ok(_) => kind,
            // A follower may turn a write down without asking the leader.
            Err(Code::NO_NODE | Code::NO_AUTH) => Kind::Read,
            Err(code) if code.leaves_outcome_unknown() || code == Code::SESSION_EXPIRED => {
                return Err(driver.service.fault(code));
            }
            Err(_) => return Ok(answer),
        };
        let (mut contacts, now) = (lock(&self.contacts), driver.runtime.now());
        contacts.note(kind, sent, now).into_iter().for_each(|since| driver.lease.renew(since));
        if kind == Kind::Write && contacts.is_pressing(now) {
            driver.replan_beat();
        }
        Ok(answer)
    }
}

impl ZooKeeper {
    pub(super) fn new(cluster: Cluster, Options { dialect, auth, acl }: Options) -> Self {
        let site = Site {
            address: cluster.to_string(),
            root: cluster.root.clone(),
            dialect,
            acl,
            warned: false.into(),
        };
        Self { cluster, auth, site }
    }

    async fn greet(&self, way: &Way<Route>, pass: &Pass) -> Result<Greeting, Fault> {
        let (route, member) = (&way.credentials, &self.cluster.endpoints[way.member]);
        let greeted = match route.open(member, way.turn).await {
            Ok(socket) => Greeting::new(socket, pass).await,
            Err(error) if probe::is_hang_up(&error) => Err(Code::CONNECTION_LOSS),
            Err(error) => return Err(socket::fault(member, &error)),
        };
        match greeted {
            Ok(greeting) => Ok(greeting),
            Err(Code::SESSION_EXPIRED) => Err(Fault::Expired),
            Err(_) => Err(probe::explain(route, member, way.turn).await),
        }
    }

    fn fault(&self, code: Code) -> Fault {
        let denied =
            |why| Fault::Refused(Error::new(ErrorKind::Denied, format!("{} {why}", self.site.address)));
        match code {
            Code::SESSION_EXPIRED => Fault::Expired,
            Code::AUTH_FAILED => {
                denied("refused the login; check the user, the password and ?auth=digest|sasl")
            }
            Code::NO_DIGEST_MD5 => denied(
                "does not offer SASL with DIGEST-MD5; it needs a JAAS file for that, and from 3.9 on \
                 -Dzookeeper.fips-mode=false. Or use a client certificate",
            ),
            Code::CONNECTION_LOSS => {
                Fault::Unknown(format!("the server hung up; if it always does: {NOT_ZOOKEEPER}"))
            }
            Code::TOO_LONG => Fault::Unknown("its reply is past our limit".into()),
            Code(other) => Fault::Unknown(format!("ZooKeeper's error {other}")),
        }
    }

    /// A member may be behind the last, but no request overtakes this write.
    async fn catch_up(driver: &Driver<Self>, greeting: &mut Greeting, began: Moment) -> Answer<()> {
        if greeting.call(&Confirm).await?.0 < driver.state.zxid.load(Ordering::Relaxed) {
            // The servers have been restored from a snapshot.
            return Err(Code::SESSION_EXPIRED);
        }
        driver.lease.renew(began);
        Ok(())
    }

    /// A connection that lasts asks for a session with a tiny timeout, since what is granted tells of the tick.
    async fn learn_tick(driver: &Driver<Self>, link: &Link) -> Infallible {
        let ask = || async {
            let socket =
                link.way.credentials.open(&driver.service.cluster.endpoints[link.way.member], link.way.turn);
            let mut greeting =
                Greeting::new(socket.await.ok()?, &Pass::new(Duration::from_millis(1))).await.ok()?;
            greeting.log_in(link.way.credentials.login.as_ref()).await.ok()?;
            let members = greeting.call(&Get("/zookeeper/config")).await;
            let all_vote =
                members.is_ok_and(|(_, (text, _))| !String::from_utf8_lossy(&text).contains(":observer"));
            lock(&link.contacts).learn(greeting.pass.timeout, if all_vote { 1 } else { 2 });
            let _ = greeting.call(&Close).await;
            Some(())
        };
        sleep(driver.ttl / 16).await;
        while !matches!(timeout(driver.ttl / 4, Box::pin(ask())).await, Ok(Some(()))) {
            sleep(driver.ttl).await;
        }
        std::future::pending().await
    }

    /// While nothing rests on the lease reads will do: the next create and one more write vouch for them.
    fn heartbeat(driver: &Driver<Self>) -> Kind {
        if driver.tickets() + driver.state.waits.load(Ordering::Relaxed) > 0 {
            Kind::Write
        } else {
            Kind::Read
        }
    }
}

#[async_trait]
impl Service for ZooKeeper {
    type Credentials = Route;
    type Wire = Link;
    type State = State;

    const MOST_JOINS: usize = 1024;

    fn address(&self) -> &str {
        &self.site.address
    }

    fn members(&self) -> Vec<String> {
        self.cluster.members()
    }

    fn spreads(&self) -> bool {
        true
    }

    fn reads_files(&self) -> bool {
        self.cluster.tls.is_some() || self.cluster.password.is_some()
    }

    fn credentials(&self) -> Result<Route> {
        let tls = self.cluster.tls.as_ref().map(|files| {
            self.cluster.endpoints.iter().try_for_each(|member| socket::server_name(member).map(drop))?;
            tls::client_config(files).map(|config| Arc::new(config).into())
        });
        let login = match (self.cluster.user.clone(), &self.cluster.password, self.auth) {
            (Some(user), _, Auth::Digest) if user.contains(':') => {
                return Err(Error::invalid("a digest user cannot have a colon"));
            }
            (Some(user), Some(password), Auth::Digest) => {
                Some(Login::Digest { user, password: password.reveal()? })
            }
            (Some(user), Some(password), Auth::Sasl) => {
                Some(Login::Sasl { user, password: password.reveal()? })
            }
            _ => None,
        };
        Ok(Route { tls: tls.transpose()?, login })
    }

    async fn begin(&self, way: Way<Route>, ttl: Duration) -> Result<Begun<Self>, Fault> {
        let mut greeting = self.greet(&way, &Pass::new(ttl.max(SHORTEST_TTL))).await?;
        greeting.log_in(way.credentials.login.as_ref()).await.map_err(|code| self.fault(code))?;
        let (pass, ttl) = (greeting.pass.clone(), greeting.pass.timeout);
        let state = State { pass, zxid: 0.into(), waits: 0.into() };
        Ok(Begun { state, wire: Link::new(way, greeting, ttl, false), ttl })
    }

    async fn resume(driver: &Driver<Self>, way: Way<Route>) -> Result<Link, Fault> {
        let mut greeting = driver.service.greet(&way, &driver.state.pass).await?;
        // The new timeout runs already, whatever becomes of the login.
        let (granted, member) = (greeting.pass.timeout, &driver.service.cluster.endpoints[way.member]);
        if granted < driver.ttl && driver.tickets() == 0 {
            driver.lease.expire();
        } else if granted < driver.ttl && driver.lease.ending().is_none() {
            let cause = format!(
                "the ZooKeeper member {member} now grants a timeout of {granted:?}, not this session's {:?}; give \
                 all members the same maxSessionTimeout, and do not lower it while locks are held",
                driver.ttl
            );
            tracing::warn!(cause, "ending the session: {cause}");
            driver.give_up(Error::new(ErrorKind::Lost, cause).into());
        }
        greeting.log_in(way.credentials.login.as_ref()).await.map_err(|code| driver.service.fault(code))?;
        Ok(Link::new(way, greeting, driver.ttl, true))
    }

    async fn serve(driver: &Driver<Self>, connection: &Connection<Self>) -> Fault {
        let link = &connection.wire;
        let mut greeting = lock(&link.greeting).take().expect("a connection is served once");
        if link.is_resumed
            && let Err(code) = Self::catch_up(driver, &mut greeting, link.way.began).await
        {
            return driver.service.fault(code);
        }
        let hear = || connection.hear(driver.runtime.now());
        let see = |zxid| _ = driver.state.zxid.fetch_max(zxid, Ordering::Relaxed);
        tokio::select! {
            biased;
            code = link.wire.serve(greeting, hear, see) => driver.service.fault(code),
            never = Self::learn_tick(driver, link) => match never {},
        }
    }

    fn next_beat(driver: &Driver<Self>, _: Moment) -> Moment {
        lock(&driver.current().wire.contacts).next_beat(Self::heartbeat(driver))
    }

    async fn beat(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        let is_write_due = lock(&link.contacts).next_beat(Kind::Write) <= driver.runtime.now();
        let answer = match Self::heartbeat(driver) {
            Kind::Write if is_write_due => link.ask(driver, &Confirm).await?,
            _ => link.ask(driver, &Exists("/")).await?.map(drop),
        };
        match answer {
            Ok(()) | Err(Code::NO_AUTH) => Ok(()),
            Err(code) => Err(driver.service.site.refused("check", "/", code).into()),
        }
    }

    async fn end(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        link.wire.send(&Close).await.map_err(|code| driver.service.fault(code))
    }
}
