//! Reading and watching queues.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{select_all, try_join_all};

use super::join::Joiner;
use super::keys::{self, Queue};
use super::proto::{Compare, KeyValue, Operation, Put, Range, Txn};
use super::service::Etcd;
use super::shared::Shared;
use super::store::{BATCH, Store};
use super::ticket::Ticket;
use super::watch::Watches;
use super::watch_table::Interest;
use super::watched_key::WatchedKey;
use crate::driver::session::Driver;
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{self, Entry, Mode, Plea, Until};
use crate::runtime::watched::lock;
use crate::store::lease::Lease;
use crate::store::{Join, Joined, Session, StoredRecord, StoredTicket, Version, Wake};

pub(super) struct EtcdSession(Arc<Shared>);

impl EtcdSession {
    pub(super) fn start(driver: Arc<Driver<Etcd>>) -> Arc<dyn Session> {
        let store = Store::new(driver);
        let (joiner, watches, own) = (Joiner::new(store.clone()), Watches::default(), Mutex::default());
        let shared = Arc::new(Shared { store, watches, joiner, own });
        let kept = shared.clone();
        shared.store.runtime.spawn(Box::pin(async move {
            let _ = kept.store.while_live(kept.watches.serve(&kept.store)).await;
        }));
        Arc::new(Self(shared))
    }

    fn queue(&self, name: &Name) -> Queue {
        self.0.store.layout().queue(name)
    }

    /// Whether a ticket that has gone left a receipt, which only its release from the front does.
    ///
    /// The same read checks our next ticket, so that a hand-off needs no other. It needs no quorum either: a
    /// read that shows the receipt is no older than the release.
    async fn was_cleared(&self, name: &Name, gone: &Entry) -> Result<bool> {
        let store = &self.0.store;
        let Some(maker) = keys::maker(gone).filter(|_| gone.mode == Mode::Exclusive) else {
            return Ok(false);
        };
        let later = (name.clone(), gone.sequence + 1)..=(name.clone(), u64::MAX);
        let next = lock(&self.0.own).range(later).next().map(|(_, subject)| subject.clone());
        let mut ranges = vec![Range::key(&store.layout().receipt(maker))];
        ranges.extend(next.iter().map(|next| next.range()));
        let found = store.read_since(next.as_ref().map_or(0, |next| next.created()), ranges).await?;
        let sequence = gone.sequence.to_string();
        let cleared = found[0].iter().any(|receipt| receipt.lease == maker && receipt.value == sequence);
        if let Some(next) = next {
            next.note_read(&found[1]);
            next.seen.update(|seen| seen.confirmed = cleared.then(|| store.runtime.now()));
        }
        Ok(cleared)
    }
}

fn stored(queue: &Queue, found: Vec<KeyValue>) -> Vec<StoredTicket> {
    let stored = |(entry, data): (Entry, Bytes)| StoredTicket {
        fence: entry.sequence,
        entry: data::read_into(entry, &data),
        data: data.into(),
        created: None,
    };
    queue.tickets(found).map(stored).collect()
}

#[async_trait]
impl Session for EtcdSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.0.store.lease
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        let (store, queue, tenancy) = (&self.0.store, self.queue(join.name), self.0.store.tenancy(0));
        let mut made = self.0.joiner.join(&queue, join).await?;
        let entry = queue.entry(&made.key, made.created).filter(|entry| entry.sequence > 0);
        let Some(entry) = entry else {
            store.leave_orphan(self.0.joiner.undo(&queue, &made.key));
            return Err(store.nonsense());
        };
        let view = std::mem::take(&mut made.view);
        let ticket = Ticket::new(self.0.clone(), tenancy, join, entry, made, &view);
        Ok(Joined { ticket: Box::new(ticket), view })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        let queue = self.queue(name);
        Ok(queue.entries(self.0.store.call(&queue.range().keys_only()).await?.found))
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        let queue = self.queue(name);
        let read = |batch: &[Entry]| {
            self.0.store.read(batch.iter().map(|ticket| Range::key(&queue.key(ticket))).collect())
        };
        let found = try_join_all(tickets.chunks(BATCH).map(read)).await?.concat().concat();
        let standing = queue.tickets(found).filter(|(entry, _)| ticket::position(tickets, entry).is_some());
        Ok(standing.map(|(entry, data)| data::read_into(entry, &data)).collect())
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        if tickets.is_empty() {
            return Ok(Wake::Changed);
        }
        let queue = self.queue(name);
        let subjects: Vec<_> =
            tickets.iter().map(|ticket| WatchedKey::ticket(queue.key(ticket), ticket)).collect();
        let interest = if until == Until::Gone { Interest::Deletion } else { Interest::Any };
        let watch = |subject| self.0.watches.add(&self.0.store, subject, interest);
        let _watches: Vec<_> = subjects.iter().map(watch).collect();
        let changes = subjects.iter().map(|subject| match until {
            Until::Gone => subject.seen.when(|seen| seen.over || seen.unreadable),
            Until::Claimed => subject.seen.when(|seen| seen.over || seen.unreadable || seen.claimed),
        });
        self.0.store.while_live(select_all(changes)).await?;
        match tickets {
            [only] if Box::pin(self.was_cleared(name, only)).await? => Ok(Wake::Cleared),
            _ => Ok(Wake::Changed),
        }
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        let subject = WatchedKey::empty_queue(self.queue(name));
        let _watch = self.0.watches.add(&self.0.store, &subject, Interest::Any);
        self.0.store.while_live(subject.seen.when(|seen| seen.over || seen.unreadable)).await
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        let queue = self.queue(name);
        Ok(stored(&queue, self.0.store.call(&queue.range()).await?.found))
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        let layout = self.0.store.layout();
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for range in layout.everything(top) {
            for found in self.0.store.scan(range).await? {
                if let Some(name) = layout.name(&found.key) {
                    queues.entry(name).or_default().push(found);
                }
            }
        }
        Ok(queues
            .into_iter()
            .map(|(name, found)| (name.clone(), stored(&self.queue(&name), found)))
            .collect())
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        let store = &self.0.store;
        let seen = store.call(&Range::key(&self.queue(name).key(ticket))).await?.found.pop();
        // No other client of etcd understands the request, and its value may matter: an election's does.
        let may_write = |old: &[u8]| old.is_empty() || keys::maker(ticket).is_some();
        let mark =
            |old: &[u8]| (may_write(old) && !data::is_revoked(old)).then(|| data::pleading(old, plea, why));
        store.rewrite(keys::created(ticket), seen, mark).await.map(drop)
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        let found =
            self.0.store.call(&Range::key(&self.0.store.layout().record(name, part))).await?.found.pop();
        let record = |found: KeyValue| StoredRecord {
            version: Some(found.modified.cast_unsigned()),
            data: found.value.into(),
        };
        Ok(found.map(record).unwrap_or_default())
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        let key = self.0.store.layout().record(name, part);
        let write = match data {
            [] => Operation::delete(&key),
            _ => Put { key: key.clone(), value: Bytes::copy_from_slice(data), ..Put::default() }.into(),
        };
        let mut txn = Txn::all([write]).when(Compare::modified_at(&key, old.unwrap_or(0).cast_signed()));
        txn.when.extend(
            ticket.map(|ticket| Compare::created_at(&self.queue(name).key(ticket), keys::created(ticket))),
        );
        Ok(self.0.store.call(&txn).await?.succeeded)
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        let names = self.0.store.endings(&self.0.store.layout().records()).await?;
        Ok(names.iter().filter_map(|name| Name::check(name).ok()).collect())
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        let labels = self.0.store.endings(&self.0.store.layout().parts(name)).await?;
        Ok(labels.iter().filter_map(|label| Part::from_label(label)).collect())
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        let key = self.queue(name).key(ticket);
        let txn = Txn::all([Operation::delete(&key)]).when(Compare::created_at(&key, keys::created(ticket)));
        self.0.store.call(&txn).await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.0.store.close().await
    }
}
