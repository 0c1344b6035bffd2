//! The back end for `mem://name`: clients of one process that give the same name share its queues.

mod store;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_all;

pub(crate) use self::store::{Node, Store};
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Until};
use crate::runtime::Runtime;
use crate::runtime::os::PerProcess;
use crate::runtime::watched::lock;
use crate::store::lease::Lease;
use crate::store::{Backend, Join, Joined, Notice, OwnTicket, Session, StoredTicket, View, Wake};

/// Kept for the life of the process, so that fences keep rising.
static STORES: PerProcess<Mutex<BTreeMap<String, Arc<Store>>>> = PerProcess::new();

pub(super) fn backend(name: &str, runtime: Arc<dyn Runtime>) -> Arc<dyn Backend> {
    let store = lock(STORES.get()).entry(name.into()).or_default().clone();
    Arc::new(Memory { address: format!("mem://{name}"), store, runtime })
}

struct Memory {
    address: String,
    store: Arc<Store>,
    runtime: Arc<dyn Runtime>,
}

#[async_trait]
impl Backend for Memory {
    fn address(&self) -> &str {
        &self.address
    }

    async fn open(&self, _ttl: Duration, _patience: Duration) -> Result<Arc<dyn Session>> {
        Ok(Arc::new(MemorySession { store: self.store.clone(), lease: Lease::endless(self.runtime.clone()) }))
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
        let (name, node) = (join.name, self.store.create(join.name, join.mode, join.data.clone()));
        let ticket = MemoryTicket { store: self.store.clone(), name: name.clone(), node, told: false.into() };
        Ok(Joined { ticket: Box::new(ticket), view: View::Unread })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        Ok(self.store.queue(name).iter().map(|node| node.entry.clone()).collect())
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        Ok(tickets
            .iter()
            .filter_map(|ticket| self.store.get(name, ticket))
            .map(|node| node.record().entry)
            .collect())
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        let nodes: Option<Vec<_>> = tickets.iter().map(|ticket| self.store.get(name, ticket)).collect();
        let Some(nodes) = nodes.filter(|nodes| !nodes.is_empty()) else { return Ok(Wake::Changed) };
        let changes = nodes.iter().map(|node| match until {
            Until::Gone => node.content.when(|content| content.gone),
            Until::Claimed => node.content.when(|content| content.gone || content.slot.is_some()),
        });
        select_all(changes).await;
        let cleared = matches!(nodes.as_slice(), [only] if only.content.read(|content| content.cleared));
        Ok(if cleared { Wake::Cleared } else { Wake::Changed })
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        self.store.occupied(name).await;
        Ok(())
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        Ok(self.store.queue(name).iter().map(|node| node.record()).collect())
    }

    async fn names(&self) -> Result<Vec<Name>> {
        Ok(self.store.names())
    }

    async fn revoke(&self, name: &Name, ticket: &Entry) -> Result<()> {
        if let Some(node) = self.store.get(name, ticket) {
            node.write(data::revoked);
        }
        Ok(())
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        self.store.delete(name, ticket, false);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

struct MemoryTicket {
    store: Arc<Store>,
    name: Name,
    node: Arc<Node>,
    /// Whether a revocation has been reported.
    told: AtomicBool,
}

#[async_trait]
impl OwnTicket for MemoryTicket {
    fn entry(&self) -> &Entry {
        &self.node.entry
    }

    fn fence(&self) -> u64 {
        self.node.entry.sequence
    }

    async fn notice(&self) -> Notice {
        let content = &self.node.content;
        if self.told.swap(true, Ordering::Relaxed) {
            content.when(|content| content.gone).await;
        } else {
            content.when(|content| content.gone || content.revoked).await;
        }
        if content.read(|content| content.gone) { Notice::Removed } else { Notice::Revoked }
    }

    async fn stands(&self) -> Result<bool> {
        Ok(!self.node.content.read(|content| content.gone))
    }

    async fn claim(&self, slot: u32) -> Result<bool> {
        Ok(self.node.write(|old| data::claimed(old, slot)))
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        Ok(self.store.delete(&self.name, &self.node.entry, clears))
    }
}
