//! Requests on behalf of one session. They are repeated until they have an answer or the session is over.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use super::call::{Call, Reply};
use super::schema;
use super::service::{PINNED_PAUSE, Postgres};
use crate::driver::connection::Connection;
use crate::driver::service::Fault;
use crate::driver::session::Driver;
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::Entry;

/// A heartbeat waits behind the requests that have been sent, so the rest wait here.
const MOST_REQUESTS: usize = 8;
const PINNED: &str = "a ticket cannot go until a transaction that has called check_grant ends";
/// About a second's worth.
const PINS_BEFORE_WARNING: u32 = 12;
/// How often our own tickets are read without a listener.
const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// The same for waiters that are far back. They must leave before `fairlock revoke` stops waiting for that.
const FAR_REVIEW_PERIOD: Duration = Duration::from_secs(3);
/// The same with a listener, in case it has missed something.
const SLOW_REVIEW_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Store {
    driver: Arc<Driver<Postgres>>,
    turns: Arc<Semaphore>,
    /// How many releases are under way.
    releases: Arc<AtomicUsize>,
}

impl Deref for Store {
    type Target = Arc<Driver<Postgres>>;

    fn deref(&self) -> &Self::Target {
        &self.driver
    }
}

/// What was read of some tickets.
pub(super) struct Look {
    /// The data of those that stand.
    found: BTreeMap<i64, Vec<u8>>,
    /// Until the first of their sessions may expire.
    pub(super) expiry: Duration,
    /// How far back in the queue they are, from 1. Past 10 it is a low estimate.
    pub(super) depth: u32,
}

impl Look {
    pub(super) fn data(&self, ticket: &Entry) -> Option<&[u8]> {
        self.found.get(&schema::number(ticket)).map(Vec::as_slice)
    }

    pub(super) fn standing(&self, tickets: &[Entry]) -> Vec<Entry> {
        tickets
            .iter()
            .filter_map(|ticket| Some(data::read_into(ticket.clone(), self.data(ticket)?)))
            .collect()
    }
}

pub(super) fn millis(count: i64) -> Duration {
    Duration::from_millis(count.max(0).cast_unsigned())
}

impl Store {
    pub(super) fn new(driver: Arc<Driver<Postgres>>) -> Self {
        Self { driver, turns: Arc::new(Semaphore::new(MOST_REQUESTS)), releases: Arc::default() }
    }

    pub(super) async fn send(&self, connection: &Connection<Postgres>, call: &Call) -> Result<Reply, Fault> {
        connection.wire.send(call).await.inspect(|_| connection.hear(self.runtime.now()))
    }

    /// Sends a request once. `None` means that its outcome is unknown.
    async fn attempt(&self, call: &Call) -> Result<Option<Reply>> {
        let _turn = self.turns.acquire().await;
        // Boxed, so that a request that waits for its turn is small.
        Box::pin(self.driver.attempt(|connection| async move { self.send(&connection, call).await })).await
    }

    /// For requests that do no harm when they are applied twice, or late.
    pub(super) async fn call(&self, call: &Call) -> Result<Reply> {
        loop {
            if let Some(reply) = self.attempt(call).await? {
                return Ok(reply);
            }
        }
    }

    /// A session that began with no store ends here once there is one, and the queue goes on with the next.
    pub(super) async fn has_store(&self, create: bool) -> Result<bool> {
        if create && let Some(denial) = &self.state.denial {
            // The next session finds out whether it has been granted more.
            self.lease.expire();
            return Err(denial.clone());
        }
        if self.state.has_row() || self.state.is_reader() {
            return Ok(true);
        }
        let ask = |connection: Arc<Connection<Postgres>>| async move {
            self.service.0.has_store(&*connection.wire.wire().await?, create).await
        };
        if Box::pin(self.driver.call(ask)).await? { Err(self.lease.expire()) } else { Ok(false) }
    }

    /// With `watches`, the server is to notify us of any change to these tickets from now on.
    pub(super) async fn look(&self, name: &Name, tickets: &[Entry], watches: bool) -> Result<Look> {
        let numbers = Vec::from_iter(tickets.iter().map(schema::number));
        let call = Call::to("read_tickets").text(name).flag(watches).with(Type::INT8_ARRAY, numbers);
        let reply = self.call(&call).await?;
        Ok(Look {
            found: reply.list("_numbers")?.into_iter().zip(reply.list("_datas")?).collect(),
            expiry: millis(reply.get("_expiry_ms")?),
            depth: reply.get::<i64>("_depth")?.max(1) as u32,
        })
    }

    /// Changes a ticket's data, which is thought to be `old`. Returns whether it stood.
    pub(super) async fn rewrite(
        &self,
        (name, ticket, is_own): (&Name, &Entry, bool),
        mut old: Vec<u8>,
        change: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<bool> {
        loop {
            let new = change(&old);
            let call = Call::to("rewrite_ticket").text(name).number(schema::number(ticket)).flag(is_own);
            match self.call(&call.bytes(&old).bytes(&new)).await?.get::<Option<Vec<u8>>>("_data")? {
                Some(found) if found != new => old = found,
                found => return Ok(found.is_some()),
            }
        }
    }

    /// Returns false if the ticket is known to have gone before.
    pub(super) async fn delete(&self, call: &Call) -> Result<bool> {
        let (mut may_have_landed, mut pins) = (false, 0);
        loop {
            match self.attempt(call).await?.as_ref().map(|reply| reply.get("_outcome")).transpose()? {
                Some("pinned") => {
                    pins += 1;
                    self.explain_stall(PINNED);
                    if pins == PINS_BEFORE_WARNING {
                        tracing::warn!("{PINNED}");
                    }
                    self.while_live(sleep(PINNED_PAUSE / 8 * (1 << pins.min(6)))).await?;
                }
                Some(outcome) => return Ok(outcome == "deleted" || may_have_landed),
                None => may_have_landed = true,
            }
        }
    }

    pub(super) async fn release(&self, request: i64, clears: bool) -> Result<bool> {
        // An earlier sibling has handed over in memory, but `check_grant` may still be keeping its ticket.
        let is_alone = self.releases.fetch_add(1, Ordering::Relaxed) == 0;
        let released =
            self.delete(&Call::to("release_ticket").number(request).flag(clears && is_alone)).await;
        self.releases.fetch_sub(1, Ordering::Relaxed);
        released
    }

    /// Keeps trying to delete a ticket of ours that nobody wants.
    pub(super) fn leave_orphan(&self, request: i64) {
        let this = self.clone();
        self.driver.leave_orphan(move || {
            let this = this.clone();
            async move { this.release(request, false).await.map(drop) }
        });
    }

    /// Keeps what we know of our own tickets up to date, for as long as it is polled.
    pub(super) async fn keep_reviewing(&self) {
        let news = &self.state.news;
        let mut last = self.runtime.now();
        loop {
            let asking = news.reviews.when(|reviews| reviews.asked > reviews.done);
            let nap = if news.is_listening() { SLOW_REVIEW_PERIOD } else { REVIEW_PERIOD };
            let is_asked = timeout(nap, asking).await.is_ok();
            let can_wait = self.state.is_far_back() && self.runtime.now() - last < FAR_REVIEW_PERIOD;
            if !is_asked && (self.tickets() == 0 || can_wait) {
                continue;
            }
            last = self.runtime.now();
            if self.review().await.is_err() {
                sleep(REVIEW_PERIOD).await;
            }
        }
    }

    async fn review(&self) -> Result<()> {
        let news = &self.state.news;
        let (asked, standing) = (news.reviews.read(|reviews| reviews.asked), news.standing());
        let reply = self.call(&Call::to("read_own")).await?;
        let found: BTreeMap<i64, Option<&[u8]>> =
            reply.list("_requests")?.into_iter().zip(reply.list("_datas")?).collect();
        for (request, own) in standing {
            own.update(|own| own.note(found.get(&request).copied().flatten()));
        }
        // A release does not wait for the disk, so a crash or a failover can undo it.
        found
            .keys()
            .filter(|&&request| !news.is_wanted(request))
            .for_each(|&request| self.leave_orphan(request));
        news.reviews.update(|reviews| reviews.done = asked);
        Ok(())
    }
}
