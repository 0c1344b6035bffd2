//! The back end for `mem://name`: clients of one process that give the same name share its queues.

mod store;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_all;

pub(crate) use self::store::{Node, Store};
use crate::model::data::{self, Note};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Plea, Until};
use crate::runtime::Runtime;
use crate::runtime::os::PerProcess;
use crate::runtime::watched::{Watched, lock};
use crate::store::lease::Lease;
use crate::store::{
    Backend, Join, Joined, Notice, OwnTicket, Session, StoredRecord, StoredTicket, Version, View, Wake,
};

/// Kept for the life of the process, so that fences keep rising.
static STORES: PerProcess<Mutex<BTreeMap<String, Arc<Store>>>> = PerProcess::new();

pub(super) fn backend(name: &str, runtime: Arc<dyn Runtime>) -> Arc<dyn Backend> {
    let store = lock(STORES.get()).entry(name.into()).or_default().clone();
    Arc::new(Memory { address: format!("mem://{name}"), store, runtime, link: Watched::default() })
}

pub(crate) struct Memory {
    address: String,
    store: Arc<Store>,
    runtime: Arc<dyn Runtime>,
    link: Watched<Link>,
}

/// What a test has done to one client.
#[derive(Default)]
struct Link {
    is_cut: bool,
    leases: Vec<Weak<Lease>>,
}

impl Memory {
    pub(crate) fn connect(&self, is_up: bool) {
        self.link.update(|link| link.is_cut = !is_up);
        self.leases().iter().for_each(|lease| lease.pretend(is_up));
    }

    pub(crate) fn expire(&self) {
        self.leases().iter().for_each(|lease| _ = lease.expire());
    }

    fn leases(&self) -> Vec<Arc<Lease>> {
        self.link.read(|link| link.leases.iter().filter_map(Weak::upgrade).collect())
    }
}

/// Waits while a test has the session cut off.
async fn reach(lease: &Lease) -> Result<()> {
    if !lease.is_connected() {
        lease.connection_changed(false).await;
    }
    lease.ending().map_or(Ok(()), Err)
}

#[async_trait]
impl Backend for Memory {
    fn address(&self) -> &str {
        &self.address
    }

    async fn open(&self, _ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>> {
        tokio::time::timeout(patience, self.link.when(|link| !link.is_cut))
            .await
            .map_err(|_| self.stalled())?;
        let lease = Lease::endless(self.runtime.clone());
        self.link.update(|link| {
            link.leases.retain(|lease| lease.strong_count() > 0);
            link.leases.push(Arc::downgrade(&lease));
            lease.pretend(!link.is_cut);
        });
        Ok(Arc::new(MemorySession { store: self.store.clone(), lease }))
    }
}

pub(crate) struct MemorySession {
    pub(crate) store: Arc<Store>,
    pub(crate) lease: Arc<Lease>,
}

#[async_trait]
impl Session for MemorySession {
    fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        reach(&self.lease).await?;
        let (name, node) = (join.name, self.store.create(join.name, join.mode, join.data.clone()));
        let (store, lease) = (self.store.clone(), self.lease.clone());
        let ticket = MemoryTicket { store, lease, name: name.clone(), node };
        Ok(Joined { ticket: Box::new(ticket), view: View::Unread })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        reach(&self.lease).await?;
        Ok(self.store.queue(name).iter().map(|node| node.entry.clone()).collect())
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        reach(&self.lease).await?;
        Ok(tickets
            .iter()
            .filter_map(|ticket| self.store.get(name, ticket))
            .map(|node| node.stored().entry)
            .collect())
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        let nodes: Option<Vec<_>> = tickets.iter().map(|ticket| self.store.get(name, ticket)).collect();
        let Some(nodes) = nodes.filter(|nodes| !nodes.is_empty()) else { return Ok(Wake::Changed) };
        let changes = nodes.iter().map(|node| match until {
            Until::Gone => node.content.when(|content| content.gone),
            Until::Claimed => node.content.when(|content| content.gone || content.has_claim),
        });
        select_all(changes).await;
        reach(&self.lease).await?;
        let cleared = matches!(nodes.as_slice(), [only] if only.content.read(|content| content.cleared));
        Ok(if cleared { Wake::Cleared } else { Wake::Changed })
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        self.store.occupied(name).await;
        Ok(())
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        reach(&self.lease).await?;
        Ok(self.store.queue(name).iter().map(|node| node.stored()).collect())
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        reach(&self.lease).await?;
        let read =
            |name: Name| (name.clone(), self.store.queue(&name).iter().map(|node| node.stored()).collect());
        Ok(self.store.names().into_iter().filter(|name| name.is_within(top)).map(read).collect())
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        reach(&self.lease).await?;
        if let Some(node) = self.store.get(name, ticket) {
            node.write(|old| data::pleading(old, plea, why));
        }
        Ok(())
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        reach(&self.lease).await?;
        Ok(self.store.record(name, part))
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        reach(&self.lease).await?;
        Ok(self.store.write_record(name, part, ticket, old, data))
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        reach(&self.lease).await?;
        let parts = self.store.parts().into_iter();
        Ok(parts.filter_map(|(name, part)| (part == Part::Holds).then_some(name)).collect())
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        reach(&self.lease).await?;
        let parts = self.store.parts().into_iter();
        Ok(parts.filter_map(|(of, part)| (of == *name && part != Part::Holds).then_some(part)).collect())
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        reach(&self.lease).await?;
        self.store.delete(name, ticket, false);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

struct MemoryTicket {
    store: Arc<Store>,
    lease: Arc<Lease>,
    name: Name,
    node: Arc<Node>,
}

#[async_trait]
impl OwnTicket for MemoryTicket {
    fn entry(&self) -> &Entry {
        &self.node.entry
    }

    fn fence(&self) -> u64 {
        self.node.entry.sequence
    }

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        Notice::next(&self.node.content, heard).await
    }

    async fn stands(&self, _after: Wake) -> Result<bool> {
        reach(&self.lease).await?;
        Ok(!self.node.content.read(|content| content.gone))
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        reach(&self.lease).await?;
        Ok(self.node.write(|old| data::noted(old, note)))
    }

    async fn reserve(&self) -> Result<bool> {
        reach(&self.lease).await?;
        let stands = self.node.write(|old| data::reserved(old).unwrap_or_else(|| old.into()));
        Ok(stands && self.node.content.read(|content| data::is_reserved(&content.data)))
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let reached = reach(&self.lease).await;
        let stood = self.store.delete(&self.name, &self.node.entry, clears);
        reached.map(|()| stood)
    }
}
