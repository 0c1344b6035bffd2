//! One of our tickets, made exactly once whatever becomes of requests and replies.
//!
//! A join can reach the server long after we gave up on it. So each has a number, and after an unknown outcome we
//! void that number, and look in the same transaction whether it has made a ticket.

use std::time::Duration;

use async_trait::async_trait;

use super::call::Call;
use super::news::Request;
use super::schema;
use super::service::Postgres;
use super::store::{Store, millis};
use crate::driver::tickets::Tenancy;
use crate::model::data::{self, Note};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Plea};
use crate::store::{Join, Joined, Notice, OwnTicket, View, Wake};

/// For how long the notification that woke a ticket also serves as its check.
const CONFIRMATION_LIFE: Duration = Duration::from_millis(10);

struct Ticket {
    store: Store,
    _tenancy: Tenancy<Postgres>,
    request: Request,
    name: Name,
    entry: Entry,
    /// As it was made.
    data: Vec<u8>,
}

struct Made {
    number: i64,
    /// The ticket just ahead or none, if that was read.
    ahead: Option<Option<Entry>>,
    /// When that may expire, if the join has set a watch on it.
    expiry: Option<Duration>,
}

pub(super) async fn join(store: &Store, join: &Join<'_>) -> Result<Joined> {
    store.has_store(true).await?;
    let tenancy = store.tenancy(0);
    let (request, Made { number, ahead, expiry }) = loop {
        let request = store.state.news.claim();
        if let Some(made) = try_to_make(store, join, request.number).await? {
            break (request, made);
        }
    };
    let entry = schema::entry(number, &schema::spell(join.mode));
    let watched = ahead.as_ref().and_then(Option::as_ref).zip(expiry);
    request.made(watched.map(|(ahead, expiry)| (schema::number(ahead), store.runtime.now() + expiry)));
    let view = match ahead {
        Some(None) => View::Whole(vec![entry.clone()]),
        Some(Some(ahead)) => View::if_enough(ahead, &entry).unwrap_or_default(),
        None => View::Unread,
    };
    let (store, name, data) = (store.clone(), join.name.clone(), join.data.clone());
    Ok(Joined { ticket: Box::new(Ticket { store, _tenancy: tenancy, request, name, entry, data }), view })
}

async fn try_to_make(store: &Store, join: &Join<'_>, request: i64) -> Result<Option<Made>> {
    let create = |connection: std::sync::Arc<_>| async move {
        let call = Call::to("join_queue").text(join.name).number(request).text(schema::spell(join.mode));
        let call = call.bytes(&join.data).flag(store.state.news.is_listening());
        let reply = store.send(&connection, &call).await?;
        let ahead = reply.get::<Option<_>>("_ahead")?.zip(reply.get("_ahead_mode")?);
        let ahead = Some(ahead.map(|(number, mode)| schema::entry(number, mode)));
        let expiry = reply.get::<Option<_>>("_expiry_ms")?.map(millis);
        Ok(reply.get::<Option<_>>("_number")?.map(|number| Made { number, ahead, expiry }))
    };
    let settle = async move |store: Store| {
        store.call(&Call::to("settle_join").number(request)).await?.get::<Option<i64>>("_number")
    };
    let find = || async {
        Ok(Some(settle(store.clone()).await?.map(|number| Made { number, ahead: None, expiry: None })))
    };
    let kept = store.clone();
    let undo = move || {
        let store = kept.clone();
        async move { settle(store.clone()).await.and(store.release(request, false).await).map(drop) }
    };
    store.create(join, create, find, undo).await.map(Option::flatten)
}

#[async_trait]
impl OwnTicket for Ticket {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn fence(&self) -> u64 {
        self.entry.sequence
    }

    fn reach_front(&self) {
        self.request.reach_front();
        if !self.store.state.news.is_listening() {
            // The next heartbeat may have been planned far back.
            self.store.replan_beat();
        }
    }

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        Notice::next(&self.request.own, heard).await
    }

    async fn stands(&self, after: Wake) -> Result<bool> {
        let (store, own) = (&self.store, &self.request.own);
        // Notifications come in the order of their commits, so one about this ticket would have come first.
        let confirmed = store.state.news.last_cleared().filter(|_| after == Wake::Cleared);
        if confirmed.is_none_or(|at| store.runtime.now() - at > CONFIRMATION_LIFE) {
            let look = store.look(&self.name, std::slice::from_ref(&self.entry), false).await?;
            own.update(|own| own.note(look.data(&self.entry)));
        }
        if own.read(|own| own.plea.is_some()) {
            // Lets the notice go first, so that a revoked waiter is not granted the lock.
            crate::runtime::yield_now().await;
        }
        Ok(!own.read(|own| own.is_gone))
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        let noted = |old: &[u8]| data::noted(old, note);
        let stood = self.store.rewrite((&self.name, &self.entry, true), self.data.clone(), noted).await?;
        if !matches!(note, Note::Held { .. }) {
            self.request.own.update(|own| own.claimed_as = Some(self.entry.mode));
        }
        Ok(stood)
    }

    async fn reserve(&self) -> Result<bool> {
        self.request.own.update(|own| own.should_stand = false);
        loop {
            let look = self.store.look(&self.name, std::slice::from_ref(&self.entry), false).await?;
            let Some(old) = look.data(&self.entry) else { return Ok(false) };
            if data::is_reserved(old) {
                return Ok(true);
            }
            let Some(new) = data::reserved(old) else { return Ok(false) };
            let reserve = Call::to("reserve_ticket").number(self.request.number).bytes(old).bytes(&new);
            self.store.call(&reserve).await?;
        }
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        self.request.own.update(|own| own.should_stand = false);
        let released = self.store.release(self.request.number, clears).await;
        if released.is_err() && self.store.lease.ending().is_none() {
            self.store.leave_orphan(self.request.number);
        }
        released
    }
}
