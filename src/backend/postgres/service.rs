//! PostgreSQL beneath the driver: starting, resuming, keeping and ending a session, one attempt at a time.
//!
//! A heartbeat sets the session's expiry to a TTL after the server's present time, which is later than its sending.
//! Only an expired session is ended by others, under its row's lock and for good. A server that has restarted ends
//! none before it has given each a new TTL.
//!
//! A promoted standby or a restored store may lack the latest commits, among them the end of our session. So a session
//! goes on there only if its lease shows that it cannot have been ended, and all its tickets and claims have arrived.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::call::Call;
use super::connector::{Connector, Logins};
use super::link::Link;
use super::listener::Listener;
use super::login::Login;
use super::options::Options;
use super::state::{Era, State};
use super::wire::{Target, Wire};
use super::{site, statements};
use crate::driver::connection::Connection;
use crate::driver::service::{Begun, Fault, Service, Way};
use crate::driver::session::Driver;
use crate::model::error::Result;
use crate::runtime::Moment;
use crate::runtime::watched::lock;

/// Between two tries to delete a ticket that a user's transaction has locked.
pub(super) const PINNED_PAUSE: Duration = Duration::from_millis(20);
/// How long a waiter that has met a crowd stands back before each try to reconnect.
const HOLDERS_HEAD_START: Duration = Duration::from_secs(1);

pub(super) struct Postgres(pub(super) Arc<Connector>);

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
    type Credentials = Logins;
    type Wire = Link;
    type State = Arc<State>;

    /// The server makes them one after another, and a heartbeat waits behind them.
    const MOST_JOINS: usize = 8;

    fn address(&self) -> &str {
        &self.0.options.server.shown
    }

    fn members(&self) -> Vec<String> {
        self.0.options.server.members.iter().map(ToString::to_string).collect()
    }

    fn spreads(&self) -> bool {
        self.0.options.server.spreads
    }

    fn reads_files(&self) -> bool {
        true
    }

    fn credentials(&self) -> Result<Logins> {
        let Options { server, listen, .. } = &self.0.options;
        Ok(Logins { server: Login::read(server)?, listener: listen.as_ref().map(Login::read).transpose()? })
    }

    async fn begin(&self, way: Way<Logins>, ttl: Duration) -> Result<Begun<Self>, Fault> {
        let (wire, state) = self.0.begin(&way, ttl).await?;
        let state = Arc::new(state);
        Ok(Begun { wire: Link::new(&self.0, &state, way, wire), ttl: state.ttl, state })
    }

    async fn resume(driver: &Driver<Self>, way: Way<Logins>) -> Result<Link, Fault> {
        let state = &driver.state;
        if state.only_waits() && state.waits.was_crowded() {
            sleep(HOLDERS_HEAD_START).await;
        }
        let is_fresh = || driver.lease.fresh_epoch().is_some();
        let connector = &driver.service.0;
        let wire = connector.reconnect(&way, state, is_fresh()).await?;
        if !state.has_row() {
            return Ok(Link::new(connector, state, way, wire.finish()));
        }
        let reply = wire.query(Call::to("resume_session").by(None, state.session)).await?;
        let found = Era::of(&reply)?;
        let known = lock(&state.era).map_or(0, |era| era.lineage);
        if found.lineage < known && is_fresh() {
            return Err(Fault::Unknown("another server has taken over from it; shut it down".into()));
        }
        reply.get::<Option<Vec<i64>>>("_requests")?.ok_or(Fault::Expired)?;
        if found.lineage != known && !(has_all(&wire, state).await? && is_fresh()) {
            return Err(Fault::Expired);
        }
        *lock(&state.era) = Some(found);
        Ok(Link::new(connector, state, way, wire.finish()))
    }

    async fn serve(driver: &Driver<Self>, connection: &Connection<Self>) -> Fault {
        let link = &connection.wire;
        let news = &driver.state.news;
        let _listening = link.is_direct.then(|| news.listening()).ok_or_else(|| news.doubt());
        let listen = async {
            let Options { schema, listen, .. } = &driver.service.0.options;
            match listen.as_ref().zip(link.listeners_login()) {
                Some((server, login)) if !link.is_direct && driver.state.has_row() => {
                    Listener { runtime: &driver.runtime, link, target: Target { server, login, schema } }
                        .keep()
                        .await
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            Err(fault) = link.serve(|| driver.replan_beat()) => fault,
            never = Box::pin(listen) => match never {},
        }
    }

    /// A link that rests sends it when it wakes to look, unless that is too late. Far back, no hold is at stake.
    fn next_beat(driver: &Driver<Self>, last: Moment) -> Moment {
        let is_idle = driver.current().wire.is_resting() || driver.state.is_far_back();
        last + driver.ttl / if is_idle { 3 } else { 8 }
    }

    async fn beat(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        let since = driver.runtime.now();
        if driver.state.has_row() {
            link.send(&Call::to("renew_session")).await?;
        } else {
            site::survey(&*link.wire().await?).await?;
        }
        driver.lease.renew(since);
        Ok(())
    }

    async fn end(driver: &Driver<Self>, link: &Link) -> Result<(), Fault> {
        let end = Call::to("end_session");
        while driver.state.has_row() && !link.send(&end).await?.get::<bool>("_is_gone")? {
            sleep(PINNED_PAUSE).await;
        }
        Ok(())
    }
}
