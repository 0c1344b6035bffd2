//! One of our tickets, and the watch on it.

use std::future::poll_fn;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use zookeeper_client as zk;

use super::connection::{Answer, Connection, Kind, Tenancy};
use super::naming;
use super::orphan::Orphan;
use crate::backend::{Notice, OwnTicket};
use crate::error::Result;
use crate::queue::data;
use crate::queue::ticket::Entry;
use crate::signal::lock;

/// A ticket that is granted at once is not watched until it is this old. A brief, uncontended hold then
/// costs a create, a listing and a delete.
const BRIEF: Duration = Duration::from_millis(5);
/// How often to look at a ticket that we are not allowed to watch.
const UNWATCHED_PACE: Duration = Duration::from_millis(500);

pub(super) struct Ticket {
    tenancy: Tenancy,
    entry: Entry,
    path: String,
    fence: u64,
    /// Whether it was alone in the queue, and is still younger than [`BRIEF`].
    brief: AtomicBool,
    /// Whether a revocation has been reported.
    told: AtomicBool,
    /// Kept here so that our own delete ends it: dropping it sooner would cost a request.
    watch: Mutex<Option<Watch>>,
}

/// A watch that was not seen to fire.
struct Watch {
    event: BoxFuture<'static, zk::WatchedEvent>,
    /// Changes once the connection that it was set on has broken.
    states: zk::StateWatcher,
}

impl Ticket {
    pub(super) fn new(tenancy: Tenancy, entry: Entry, path: String, fence: u64, alone: bool) -> Self {
        Self { tenancy, entry, path, fence, brief: alone.into(), told: false.into(), watch: Mutex::default() }
    }

    fn connection(&self) -> &Connection {
        &self.tenancy.0
    }

    /// Sets the watch, and returns what reading the ticket showed, if that is news.
    async fn arm(&self) -> Option<Notice> {
        if self.brief.load(Ordering::Relaxed) {
            tokio::time::sleep(BRIEF).await;
            self.brief.store(false, Ordering::Relaxed);
        }
        let connection = self.connection();
        let states = connection.states();
        let read =
            connection.call(Kind::Read, |client| async move { client.get_and_watch_data(&self.path).await });
        match read.await {
            Ok(Ok((data, _, watcher))) => {
                *lock(&self.watch) = Some(Watch { event: Box::pin(watcher.changed()), states });
                (data::is_revoked(&data) && !self.told.swap(true, Ordering::Relaxed))
                    .then_some(Notice::Revoked)
            }
            Ok(Err(zk::Error::NoNode)) | Err(_) => Some(Notice::Removed),
            Ok(Err(_)) => tokio::time::sleep(UNWATCHED_PACE).map(|()| None).await,
        }
    }

    /// Waits for the watch to fire, if there is one.
    async fn event(&self) -> Option<zk::EventType> {
        poll_fn(|context| {
            let mut watch = lock(&self.watch);
            let Some(Watch { event, .. }) = &mut *watch else { return Poll::Ready(None) };
            let event = std::task::ready!(event.poll_unpin(context));
            *watch = None;
            Poll::Ready(Some(event.event_type))
        })
        .await
    }

    /// The queue polls [`OwnTicket::notice`] first, and events arrive in order with all else. So a watch
    /// that is still here had not fired by the last wake-up, unless a reconnect is holding its event back.
    fn is_quiet(&self) -> bool {
        let watch = lock(&self.watch);
        watch.as_ref().is_some_and(|watch| {
            let mut states = watch.states.clone();
            states.peek_state() == zk::SessionState::SyncConnected
                && states.changed().now_or_never().is_none()
        })
    }

    /// One write, so the marker appears only if the ticket stood, and no listing ever shows it.
    async fn delete_with_marker(&self, client: &zk::Client) -> Answer<()> {
        let parent = &self.path[..self.path.len() - self.entry.id.len()];
        let marker = format!("{parent}{}", naming::release_marker(&self.entry.id));
        let mut multi = client.new_multi_writer();
        multi.add_create(&marker, &[], &self.connection().site.options(zk::CreateMode::Ephemeral))?;
        multi.add_delete(&marker, None)?;
        multi.add_delete(&self.path, None)?;
        multi.commit().await?;
        Ok(())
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

    async fn notice(&self) -> Notice {
        loop {
            if self.event().await == Some(zk::EventType::NodeDeleted) {
                return Notice::Removed;
            }
            if let Some(notice) = Box::pin(self.arm()).await {
                return notice;
            }
        }
    }

    async fn stands(&self) -> Result<bool> {
        if self.is_quiet() {
            return Ok(true);
        }
        let connection = self.connection();
        let stat = connection.call(Kind::Read, |client| async move { client.check_stat(&self.path).await });
        let stat = stat.await?.map_err(|error| connection.site.refused("read", &self.path, &error))?;
        Ok(stat.is_some_and(|stat| stat.ephemeral_owner == connection.session_id))
    }

    async fn claim(&self, slot: u32) -> Result<bool> {
        rewrite(self.connection(), &self.path, |old| data::claimed(old, slot)).await
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let connection = self.connection();
        let mut marks = clears && !self.brief.load(Ordering::Relaxed);
        let mut may_have_deleted = false;
        loop {
            let delete = connection.attempt(Kind::Write, |client| async move {
                if marks {
                    self.delete_with_marker(&client).await
                } else {
                    client.delete(&self.path, None).await
                }
            });
            match delete.await? {
                Some(Ok(())) => return Ok(true),
                Some(Err(zk::Error::NoNode)) => return Ok(may_have_deleted),
                // A quota or an ACL may refuse the marker and still allow the delete.
                Some(Err(_)) if marks => marks = false,
                Some(Err(error)) => {
                    Orphan::At(self.path.clone()).leave(&self.tenancy);
                    return Err(connection.site.refused("delete", &self.path, &error));
                }
                None => may_have_deleted = true,
            }
        }
    }
}

/// Changes a ticket's data without losing a concurrent change. Returns whether the ticket stood.
pub(super) async fn rewrite(
    connection: &Connection,
    path: &str,
    change: impl Fn(&[u8]) -> Vec<u8> + Sync,
) -> Result<bool> {
    let change = &change;
    loop {
        // As a whole this is not proof of a write: it may end at the read.
        let rewritten = connection.call(Kind::Read, |client| async move {
            let (old, stat) = client.get_data(path).await?;
            client.set_data(path, &change(&old), Some(stat.version)).await
        });
        match rewritten.await? {
            Ok(_) => return Ok(true),
            Err(zk::Error::NoNode) => return Ok(false),
            Err(zk::Error::BadVersion) => {}
            Err(error) => return Err(connection.site.refused("write to", path, &error)),
        }
    }
}
