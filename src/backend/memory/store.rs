//! Queues in memory. Every operation is atomic, and one counter numbers the tickets of every lock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::model::data;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Mode};
use crate::runtime::watched::{Watched, lock};
use crate::store::StoredTicket;

#[derive(Default)]
pub(crate) struct Store(Mutex<State>);

#[derive(Default)]
struct State {
    issued: u64,
    queues: BTreeMap<Name, BTreeMap<u64, Arc<Node>>>,
    /// Set, and forgotten, when a ticket arrives under the name.
    arrivals: BTreeMap<Name, Arc<Watched<bool>>>,
}

/// A ticket, which can still be read after it has left its queue.
pub(crate) struct Node {
    pub(crate) entry: Entry,
    pub(crate) content: Watched<Content>,
}

#[derive(Default)]
pub(crate) struct Content {
    pub(crate) data: Vec<u8>,
    pub(crate) slot: Option<u32>,
    pub(crate) revoked: bool,
    pub(crate) gone: bool,
    pub(crate) cleared: bool,
}

impl Node {
    /// Rewrites the data, if the ticket stands.
    pub(crate) fn write(&self, rewrite: impl FnOnce(&[u8]) -> Vec<u8>) -> bool {
        self.content.update(|content| {
            if !content.gone {
                content.data = rewrite(&content.data);
                content.slot = data::slot(&content.data, self.entry.mode);
                content.revoked = data::is_revoked(&content.data);
            }
            !content.gone
        })
    }

    pub(crate) fn record(&self) -> StoredTicket {
        self.content.read(|content| StoredTicket {
            entry: Entry { slot: content.slot, ..self.entry.clone() },
            fence: self.entry.sequence,
            data: content.data.clone(),
            created: None,
        })
    }
}

impl Store {
    pub(crate) fn create(&self, name: &Name, mode: Mode, data: Vec<u8>) -> Arc<Node> {
        let mut state = lock(&self.0);
        state.issued += 1;
        let sequence = state.issued;
        let entry = Entry { id: sequence.to_string().into(), sequence, mode, slot: None };
        let node = Arc::new(Node { entry, content: Watched::new(Content { data, ..Content::default() }) });
        state.queues.entry(name.clone()).or_default().insert(sequence, node.clone());
        state.arrivals.remove(name).into_iter().for_each(|arrival| arrival.set(true));
        node
    }

    /// Returns whether the ticket stood.
    pub(crate) fn delete(&self, name: &Name, ticket: &Entry, clears: bool) -> bool {
        let mut state = lock(&self.0);
        let Some(queue) = state.queues.get_mut(name) else { return false };
        let Some(node) = queue.remove(&ticket.sequence) else { return false };
        if queue.is_empty() {
            state.queues.remove(name);
        }
        node.content.update(|content| (content.gone, content.cleared) = (true, clears));
        true
    }

    pub(crate) fn get(&self, name: &Name, ticket: &Entry) -> Option<Arc<Node>> {
        lock(&self.0).queues.get(name)?.get(&ticket.sequence).cloned()
    }

    pub(crate) fn queue(&self, name: &Name) -> Vec<Arc<Node>> {
        lock(&self.0).queues.get(name).map(|queue| queue.values().cloned().collect()).unwrap_or_default()
    }

    pub(crate) fn names(&self) -> Vec<Name> {
        lock(&self.0).queues.keys().cloned().collect()
    }

    pub(crate) async fn occupied(&self, name: &Name) {
        let arrival = {
            let mut state = lock(&self.0);
            if state.queues.contains_key(name) {
                return;
            }
            state.arrivals.retain(|_, arrival| Arc::strong_count(arrival) > 1);
            state.arrivals.entry(name.clone()).or_default().clone()
        };
        arrival.when(|arrived| *arrived).await;
    }
}
