//! One of our tickets, and the watch on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join;

use super::batch::{self, Deleted};
use super::naming;
use super::requests::Requests;
use super::service::ZooKeeper;
use super::shared::Shared;
use super::wire::{Answer, Code, Delete, Event, Exists, Get, Lifetime, Multi, Step, Watch};
use crate::driver::tickets::Tenancy;
use crate::model::data::{self, Note};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::{Entry, Plea};
use crate::runtime::watched::Watched;
use crate::store::{Notice, OwnTicket, Wake};

/// A ticket that is granted at once is not watched until it is this old. A brief, uncontended hold then
/// costs a create, a listing and a delete.
const BRIEF: Duration = Duration::from_millis(5);
/// How often to look at a ticket that we are not allowed to watch.
const UNWATCHED_PACE: Duration = Duration::from_millis(500);

pub(super) struct Ticket {
    shared: Arc<Shared>,
    _tenancy: Tenancy<ZooKeeper>,
    entry: Entry,
    path: String,
    fence: u64,
    /// Whether it was alone in the queue, and is still younger than [`BRIEF`].
    brief: AtomicBool,
    watch: Watched<Watching>,
}

#[derive(Clone, Default)]
enum Watching {
    #[default]
    NotYet,
    Asked,
    /// Kept here so that our own delete ends it: dropping it sooner would cost a request.
    Set(Arc<Watch>),
    Refused,
}

impl Ticket {
    pub(super) fn new(
        shared: Arc<Shared>,
        tenancy: Tenancy<ZooKeeper>,
        entry: Entry,
        path: String,
        fence: u64,
        alone: bool,
    ) -> Self {
        Self { shared, _tenancy: tenancy, entry, path, fence, brief: alone.into(), watch: Watched::default() }
    }

    /// Sets the watches for a wait behind `ahead`, if that can be done for less.
    pub(super) async fn prepare(&self, name: &Name, ahead: &Entry) {
        let own = (&*self.path, self.fence.cast_signed());
        if let Some(watch) = self.shared.predecessors.prepare(name, ahead, own).await {
            self.watch.set(Watching::Set(Arc::new(watch)));
        }
    }

    fn requests(&self) -> &Requests {
        &self.shared.requests
    }

    /// Sets the watch, and returns what reading the ticket showed, if that is news.
    async fn arm(&self, heard: Option<Plea>) -> Option<Notice> {
        if self.brief.load(Ordering::Relaxed) {
            tokio::time::sleep(BRIEF).await;
            self.brief.store(false, Ordering::Relaxed);
        }
        let is_first =
            self.watch.update(|watch| matches!(std::mem::replace(watch, Watching::Asked), Watching::NotYet));
        if is_first
            && self.requests().tickets() >= batch::FEWEST
            && let Some(watch) = self.shared.batches.watch(&self.path, self.fence.cast_signed()).await
        {
            self.watch.set(Watching::Set(Arc::new(watch)));
            return None;
        }
        match self.requests().watch(&Get(&self.path)).await {
            Ok((Ok((data, _)), watch)) => {
                self.watch.set(Watching::Set(Arc::new(watch)));
                data::plea(&data).filter(|&plea| Some(plea) > heard).map(Notice::Asked)
            }
            Ok((Err(Code::NO_NODE), _)) | Err(_) => Some(Notice::Removed),
            Ok((Err(_), _)) => {
                self.watch.set(Watching::Refused);
                tokio::time::sleep(UNWATCHED_PACE).await;
                None
            }
        }
    }

    /// One write, so the marker appears only if the ticket stood, and no listing ever shows it.
    async fn delete_with_marker(&self) -> Result<Option<Answer<()>>> {
        let (requests, parent) = (self.requests(), &self.path[..self.path.len() - self.entry.id.len()]);
        let marker = &*format!("{parent}{}", naming::release_marker(&self.entry.id));
        let make = Step::Create(marker, Lifetime::Ephemeral, requests.site().acl);
        requests.attempt(&Multi(&[make, Step::Delete(marker), Step::Delete(&self.path)])).await
    }
}

#[async_trait]
impl OwnTicket for Ticket {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn fence(&self) -> u64 {
        self.fence
    }

    async fn notice(&self, heard: Option<Plea>) -> Notice {
        loop {
            if let Watching::Set(watch) = self.watch.read(Clone::clone)
                && watch.fired().await == Event::Deleted
            {
                return Notice::Removed;
            }
            if let Some(notice) = Box::pin(self.arm(heard)).await {
                return notice;
            }
        }
    }

    async fn stands(&self, _after: Wake) -> Result<bool> {
        self.watch.when(|watch| !matches!(watch, Watching::Asked)).await;
        // Events arrive in order with all else, and a watch ends with its connection.
        if self.watch.read(|watch| matches!(watch, Watching::Set(watch) if watch.event().is_none())) {
            return Ok(true);
        }
        let stat = self.requests().read(&Exists(&self.path)).await?;
        Ok(stat.is_some_and(|stat| stat.owner == self.requests().state.pass.session))
    }

    async fn note(&self, note: &Note<'_>) -> Result<bool> {
        self.requests().rewrite(&self.path, |old| data::noted(old, note)).await
    }

    /// One write puts a persistent node of the same name in its place, so no listing lacks it.
    async fn reserve(&self) -> Result<bool> {
        let (requests, path) = (self.requests(), &*self.path);
        self.shared.predecessors.forget();
        while let Some((old, stat)) = requests.read(&Get(path)).await? {
            if stat.owner == 0 {
                return Ok(true);
            }
            let Some(data) = data::reserved(&old) else { break };
            let acl = requests.site().acl;
            let delete = Step::Replace { path, old: Some(stat.version), data: &[], acl };
            let create = Step::Replace { path, old: None, data: &data, acl };
            match requests.attempt(&Multi(&[delete, create])).await? {
                Some(Ok(())) => return Ok(true),
                Some(Err(Code::NO_NODE | Code::BAD_VERSION)) | None => {}
                Some(Err(code)) => return Err(requests.site().refused("replace", path, code)),
            }
        }
        Ok(false)
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let requests = self.requests();
        self.shared.predecessors.forget();
        let mut marks = clears && !self.brief.load(Ordering::Relaxed);
        let mut may_have_deleted = false;
        if !marks && requests.tickets() >= batch::FEWEST {
            match self.shared.batches.delete(&self.path, self.fence.cast_signed()).await {
                Deleted::Yes => return Ok(true),
                other => may_have_deleted = other == Deleted::Perhaps,
            }
        }
        loop {
            let delete = async {
                match marks {
                    true => self.delete_with_marker().await,
                    false => requests.attempt(&Delete(&self.path)).await,
                }
            };
            match join(self.shared.batches.flush_deletes(&self.path), delete).await.1? {
                Some(Ok(())) => return Ok(true),
                Some(Err(Code::NO_NODE)) => return Ok(may_have_deleted),
                // A quota or an ACL may refuse the marker and still allow the delete.
                Some(Err(_)) if marks => marks = false,
                Some(Err(code)) => {
                    requests.leave_orphan(&self.path);
                    return Err(requests.site().refused("delete", &self.path, code));
                }
                None => may_have_deleted = true,
            }
        }
    }
}
