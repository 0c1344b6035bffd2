//! Reading and watching queues. A watch is set by reading, and the server forgets it when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::{select_all, try_join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::requests::Requests;
use super::service::ZooKeeper;
use super::shared::Shared;
use super::ticket::Ticket;
use super::wire::{Answer, Children, Code, Event, Exists, Get, List, Watch};
use super::{join, naming, record};
use crate::driver::session::Driver;
use crate::model::data;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Mode, Plea, Until};
use crate::store::lease::Lease;
use crate::store::{Join, Joined, Session, StoredRecord, StoredTicket, Version, View, Wake};

/// How many reads go out together, so that a heartbeat never waits behind very many.
const BATCH: usize = 256;
/// A server logs all the paths of a session that ends in one record, and cannot read one of about 2 MB again.
const MOST_PATH_BYTES: usize = 768 << 10;
/// What a ticket's name and its length add to the path of its lock.
const TICKET_BYTES: usize = 80;

pub(super) struct ZooKeeperSession {
    requests: Requests,
    shared: Arc<Shared>,
}

/// Has the lease renewed for as long as it lives.
struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl ZooKeeperSession {
    pub(super) fn start(driver: Arc<Driver<ZooKeeper>>) -> Arc<dyn Session> {
        Arc::new(Self { requests: Requests(driver.clone()), shared: Shared::new(Requests(driver)) })
    }

    fn waiting(&self) -> Waiting<'_> {
        self.requests.state.waits.fetch_add(1, Ordering::Relaxed);
        Waiting(&self.requests.state.waits)
    }

    /// The tickets among a lock's children, in order.
    async fn queue_of(&self, name: &Name, children: Children) -> Result<Vec<Entry>> {
        let (mut queue, mut others) = (Vec::new(), Vec::new());
        for child in children.iter() {
            match naming::known(&child) {
                Some(entry) => queue.push(entry),
                None => others.push(child),
            }
        }
        for batch in others.chunks(BATCH) {
            let tickets = try_join_all(batch.iter().map(|child| self.unknown_ticket(name, child))).await?;
            queue.extend(tickets.into_iter().flatten());
        }
        naming::sort(&mut queue);
        Ok(queue)
    }

    async fn first_view(&self, name: &Name, children: Children, own: &Entry) -> View {
        let ahead = naming::just_ahead(children.iter(), own);
        if let Some(tail) = ahead.and_then(|ahead| View::if_enough(ahead, own)) {
            return tail;
        }
        // The ticket stands, so a listing that fails is left for the queue to ask for again.
        let Ok(queue) = self.queue_of(name, children).await else { return View::Unread };
        self.warn_of_blind_owners(name, &queue);
        View::Whole(queue)
    }

    /// An ephemeral child is somebody's ticket. Any other is a nested lock, or none of our business.
    async fn unknown_ticket(&self, name: &Name, child: &str) -> Result<Option<Entry>> {
        let path = &*self.requests.site().child_path(name, child);
        let stat = self.requests.found(path, visible(self.requests.call(&Exists(path)).await?))?;
        Ok(stat.filter(|stat| stat.owner != 0).map(|_| naming::unknown(child)))
    }

    fn warn_of_blind_owners(&self, name: &Name, queue: &[Entry]) {
        let site = self.requests.site();
        let blind = |entry: &Entry| Some((entry.id.clone(), naming::blind_owner(&entry.id, site.dialect)?));
        if let Some((id, remedy)) = queue.iter().find_map(blind)
            && !site.warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "the owner of the ticket {id:?} for {name:?} cannot see our tickets, and will not wait for \
                 them; {remedy}"
            );
        }
    }

    /// Those of `tickets` that still stand, with all that is stored about them.
    async fn read_all(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<StoredTicket>> {
        let mut stored = Vec::with_capacity(tickets.len());
        for batch in tickets.chunks(BATCH) {
            let read = try_join_all(batch.iter().map(|entry| self.read(name, entry))).await?;
            stored.extend(read.into_iter().flatten());
        }
        Ok(stored)
    }

    async fn read(&self, name: &Name, entry: &Entry) -> Result<Option<StoredTicket>> {
        let path = &*self.requests.site().child_path(name, &entry.id);
        let node = self.requests.read(&Get(path)).await?;
        Ok(node.map(|(data, stat)| StoredTicket {
            entry: data::read_into(entry.clone(), &data),
            fence: stat.czxid as u64,
            created: u64::try_from(stat.created_ms)
                .ok()
                .and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))),
            // Curator's way to revoke writes over the data.
            data: if stat.owner == 0 && naming::is_ours(&entry.id) {
                data::marked_reserved(&data)
            } else {
                data
            },
        }))
    }

    /// Watches `entry`, unless it is already as `until` says.
    async fn watch(&self, name: &Name, entry: &Entry, until: Until) -> Result<Option<Watch>> {
        let path = &*self.requests.site().child_path(name, &entry.id);
        let (answer, watch) = self.requests.watch(&Get(path)).await?;
        let claimed = |data: &[u8]| until == Until::Claimed && data::has_claim(data, entry.mode);
        Ok(self.requests.found(path, answer)?.filter(|(data, _)| !claimed(data)).map(|_| watch))
    }

    /// Sleeps until `entry` is as `until` says.
    async fn follow(&self, name: &Name, entry: &Entry, until: Until) -> Result<()> {
        while let Some(watch) = self.watch(name, entry, until).await?
            && watch.fired().await != Event::Deleted
        {}
        Ok(())
    }

    /// The children of the lock `name`, or of the root. A node that we may not read has none.
    async fn visible_children(&self, name: Option<&Name>) -> Result<Children> {
        let path = &*match name {
            Some(name) => self.requests.site().lock_path(name),
            None if self.requests.site().root.is_empty() => "/".into(),
            None => self.requests.site().root.clone(),
        };
        let children = self.requests.call(&List(path)).await?;
        let children =
            self.requests.found(path, if name.is_some() { visible(children) } else { children })?;
        Ok(children.unwrap_or_default())
    }

    /// A lock's tickets, and the names just under it.
    async fn visit(&self, name: &Name) -> Result<(Vec<StoredTicket>, Vec<Name>)> {
        let children = self.visible_children(Some(name)).await?;
        let nested = nested(name.as_str(), &children);
        Ok((self.read_all(name, &self.queue_of(name, children).await?).await?, nested))
    }
}

fn nested(parent: &str, children: &Children) -> Vec<Name> {
    let names = children.iter().filter_map(|child| Name::check(&format!("{parent}/{child}")).ok());
    names.filter(|name| !record::is_home_of_parts(name)).collect()
}

fn leaves_proof(ticket: &Entry) -> bool {
    ticket.mode == Mode::Exclusive && naming::is_ours(&ticket.id)
}

/// Treats a node that is closed to us as one that is not there.
fn visible<T>(answer: Answer<T>) -> Answer<T> {
    answer.map_err(|code| if code == Code::NO_AUTH { Code::NO_NODE } else { code })
}

#[async_trait]
impl Session for ZooKeeperSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.requests.lease
    }

    fn has_room(&self) -> bool {
        self.requests.weight() < MOST_PATH_BYTES
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        let (name, mode, site) = (join.name, join.mode, self.requests.site());
        let tenancy = self.requests.tenancy(site.root.len() + name.as_str().len() + TICKET_BYTES);
        let made = join::join(&self.shared, join).await?;
        let path = self.requests.site().child_path(name, &made.id);
        let entry = Entry { id: made.id, sequence: made.number as u64, mode, share: None };
        let view = match made.children {
            Some(children) => Box::pin(self.first_view(name, children, &entry)).await,
            None => View::Unread,
        };
        let alone = matches!(&view, View::Whole(queue) if queue.len() == 1);
        let ticket =
            Box::new(Ticket::new(self.shared.clone(), tenancy, entry, path, made.czxid as u64, alone));
        if let View::Tail(tail) = &view
            && leaves_proof(&tail[0])
        {
            Box::pin(ticket.prepare(name, &tail[0])).await;
        }
        Ok(Joined { ticket, view })
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        let path = &*self.requests.site().lock_path(name);
        let children = self.requests.read(&List(path)).await?;
        let queue = self.queue_of(name, children.unwrap_or_default()).await?;
        // Someone who only looks at the queue is in nobody's way.
        if self.requests.tickets() > 0 {
            self.warn_of_blind_owners(name, &queue);
        }
        Ok(queue)
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        Ok(self.read_all(name, tickets).await?.into_iter().map(|stored| stored.entry).collect())
    }

    /// Curator's downgrade gives a reader the number of its writer.
    fn may_leave_twin(&self, ticket: &Entry) -> bool {
        !naming::is_ours(&ticket.id)
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        let _waiting = self.waiting();
        match tickets {
            [] => Ok(Wake::Changed),
            [only] if until == Until::Gone && leaves_proof(only) => {
                self.shared.predecessors.wait(name, only).await
            }
            _ => {
                let changes = tickets.iter().map(|entry| Box::pin(self.follow(name, entry, until)));
                select_all(changes).await.0.map(|()| Wake::Changed)
            }
        }
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        let (path, _waiting) = (&*self.requests.site().lock_path(name), self.waiting());
        let (listed, children_watch) = self.requests.watch(&List(path)).await?;
        let watch = match self.requests.found(path, listed)? {
            Some(children) => self.queue_of(name, children).await?.is_empty().then_some(children_watch),
            None => {
                let (node, watch) = self.requests.watch(&Exists(path)).await?;
                self.requests.found(path, node)?.is_none().then_some(watch)
            }
        };
        if let Some(watch) = watch {
            watch.fired().await;
        }
        self.requests.lease.ending().map_or(Ok(()), Err)
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        self.requests.confirm().await?;
        self.read_all(name, &self.list(name).await?).await
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        self.requests.confirm().await?;
        let mut unvisited = match top {
            Some(top) => vec![top.clone()],
            None => nested("", &self.visible_children(None).await?),
        };
        let (mut queues, mut visits) = (Vec::new(), FuturesUnordered::new());
        loop {
            let room = unvisited.len().saturating_sub(BATCH - visits.len());
            visits.extend(unvisited.drain(room..).map(|name| async { (self.visit(&name).await, name) }));
            let Some((visit, name)) = visits.next().await else { return Ok(queues) };
            let (tickets, nested) = visit?;
            unvisited.extend(nested);
            queues.push((name, tickets));
        }
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        let path = self.requests.site().child_path(name, &ticket.id);
        self.requests.rewrite(&path, |old| data::pleading(old, plea, why)).await.map(drop)
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        record::read(&self.requests, name, part).await
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        record::write(&self.requests, name, part, ticket, old, data).await
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        record::names(&self.requests).await
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        record::parts(&self.requests, name).await
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        self.requests.delete(&self.requests.site().child_path(name, &ticket.id)).await
    }

    async fn close(&self) -> Result<()> {
        self.requests.close().await
    }
}
