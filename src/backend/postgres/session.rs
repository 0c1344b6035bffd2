//! Reading and changing queues and records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::types::Type;

use super::call::{Call, Reply};
use super::service::Postgres;
use super::store::Store;
use super::{schema, statements, ticket, wait};
use crate::driver::session::Driver;
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Plea, Until};
use crate::store::lease::Lease;
use crate::store::{Join, Joined, Session, StoredRecord, StoredTicket, Version, Wake};

/// How often an empty queue is read while someone waits for it to have a ticket.
const EMPTY_POLL: Duration = Duration::from_millis(250);

pub(super) struct PostgresSession(Store);

impl PostgresSession {
    pub(super) fn start(driver: Arc<Driver<Postgres>>) -> Arc<dyn Session> {
        let store = Store::new(driver);
        let kept = store.clone();
        store.runtime.spawn(Box::pin(async move { drop(kept.while_live(kept.keep_reviewing()).await) }));
        Arc::new(Self(store))
    }

    /// The tickets of the names from `first` to `last`, in any order.
    async fn read(&self, first: &str, last: Option<String>, with_data: bool) -> Result<(Vec<Entry>, Reply)> {
        let call = match self.0.state.is_reader() {
            true => statements::queues_for_reader(first, last),
            false => Call::to("read_queues").text(first).with(Type::TEXT, last).flag(with_data),
        };
        let reply = self.0.call(&call).await?;
        let rows = reply.list("_numbers")?.into_iter().zip(reply.list("_modes")?);
        Ok((rows.map(|(number, mode)| schema::entry(number, mode)).collect(), reply))
    }

    async fn texts(&self, call: &Call, column: &str) -> Result<Vec<String>> {
        if !self.0.has_store(false).await? {
            return Ok(Vec::new());
        }
        self.0.call(call).await?.list(column)
    }

    async fn queues(&self, first: &str, last: Option<String>) -> Result<BTreeMap<String, Vec<StoredTicket>>> {
        let mut queues = BTreeMap::<_, Vec<StoredTicket>>::new();
        if !self.0.has_store(false).await? {
            return Ok(queues);
        }
        let (entries, reply) = self.read(first, last, true).await?;
        let rows = entries.into_iter().zip(reply.list("_names")?).zip(reply.list::<Vec<u8>>("_datas")?);
        for ((entry, name), data) in rows {
            let (fence, entry) = (entry.sequence, data::read_into(entry, &data));
            queues.entry(name).or_default().push(StoredTicket { entry, fence, data, created: None });
        }
        queues.values_mut().for_each(|queue| queue.sort_by_key(|ticket| ticket.fence));
        Ok(queues)
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.0.lease
    }

    async fn has_store(&self, create: bool) -> Result<bool> {
        self.0.has_store(create).await
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        ticket::join(&self.0, join).await
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        if !self.0.has_store(false).await? {
            return Ok(Vec::new());
        }
        let (mut queue, _) = self.read(name.as_str(), Some(name.to_string()), false).await?;
        queue.sort_by_key(|ticket| ticket.sequence);
        Ok(queue)
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        Ok(self.0.look(name, tickets, false).await?.standing(tickets))
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        wait::wait(&self.0, name, tickets, until).await
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        while self.list(name).await?.is_empty() {
            self.0.while_live(tokio::time::sleep(EMPTY_POLL)).await?;
        }
        Ok(())
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        Ok(self.queues(name.as_str(), Some(name.to_string())).await?.into_values().next().unwrap_or_default())
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        // In the order of bytes, `0` follows the slash.
        let queues = self.queues(top.map_or("", Name::as_str), top.map(|top| format!("{top}0"))).await?;
        let named = queues.into_iter().filter_map(|(name, queue)| Some((Name::check(&name).ok()?, queue)));
        Ok(named.filter(|(name, _)| name.is_within(top)).collect())
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        self.0.has_store(true).await?;
        let look = self.0.look(name, std::slice::from_ref(ticket), false).await?;
        let Some(old) = look.data(ticket) else { return Ok(()) };
        self.0
            .rewrite((name, ticket, false), old.into(), |old| data::pleading(old, plea, why))
            .await
            .map(drop)
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        if !self.0.has_store(false).await? {
            return Ok(StoredRecord::default());
        }
        let reply = self.0.call(&Call::to("read_record").text(statements::row_of(name, part))).await?;
        let version = reply.get::<Option<_>>("_version")?.map(i64::cast_unsigned);
        Ok(StoredRecord { version, data: reply.get::<Option<_>>("_data")?.unwrap_or_default() })
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        self.0.has_store(true).await?;
        let call =
            Call::to("write_record").text(statements::row_of(name, part)).number(ticket.map(schema::number));
        self.0.call(&call.number(old.map(u64::cast_signed)).bytes(data)).await?.get("_is_written")
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        let names = self.texts(&statements::recorded_names(), "_names").await?;
        Ok(names.iter().filter_map(|name| Name::check(name).ok()).collect())
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        let labels = self.texts(&statements::part_labels(name), "_labels").await?;
        Ok(labels.iter().filter_map(|label| Part::from_label(label)).collect())
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        self.0.has_store(true).await?;
        self.0.delete(&Call::to("remove_ticket").text(name).number(schema::number(ticket))).await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}
