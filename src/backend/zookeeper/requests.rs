//! One session's requests. Each ends with the server's answer or with the session.

use std::ops::Deref;
use std::sync::Arc;

use super::service::ZooKeeper;
use super::site::Site;
use super::wire::{Answer, Call, Code, Confirm, Delete, Get, Kind, Read, Set, Watch};
use crate::driver::session::Driver;
use crate::model::error::Result;

#[derive(Clone)]
pub(super) struct Requests(pub(super) Arc<Driver<ZooKeeper>>);

impl Deref for Requests {
    type Target = Arc<Driver<ZooKeeper>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Requests {
    pub(super) fn site(&self) -> &Site {
        &self.service.site
    }

    /// Sends a request until it is answered. It must do no harm if it is applied twice.
    pub(super) async fn call<C: Call>(&self, call: &C) -> Result<Answer<C::Reply>> {
        self.0.call(|connection| async move { connection.wire.ask(self, call).await }).await
    }

    /// Sends a request once, when first polled. `None` means that it may or may not have been applied.
    pub(super) async fn attempt<C: Call>(&self, call: &C) -> Result<Option<Answer<C::Reply>>> {
        self.0.attempt(|connection| async move { connection.wire.ask(self, call).await }).await
    }

    /// `None` means that there is no such node.
    pub(super) async fn read<R: Read>(&self, read: &R) -> Result<Option<R::Reply>> {
        self.found(read.path(), self.call(read).await?)
    }

    /// What a read of `path` found. Any refusal but a missing node is an error.
    pub(super) fn found<T>(&self, path: &str, answer: Answer<T>) -> Result<Option<T>> {
        match answer {
            Ok(found) => Ok(Some(found)),
            Err(Code::NO_NODE) => Ok(None),
            Err(code) => Err(self.site().refused("read", path, code)),
        }
    }

    /// Reads a node and watches it. The watch never fires if the answer did not set it.
    pub(super) async fn watch<R: Read>(&self, read: &R) -> Result<(Answer<R::Reply>, Watch)> {
        let watching = self.0.call(|connection| async move {
            let (link, sent) = (&connection.wire, self.runtime.now());
            let (reply, watch) = link.wire.watch(read);
            Ok((link.hear(self, Kind::Read, sent, reply).await?, watch))
        });
        watching.await
    }

    /// Tries [`Wire::watch_since`](super::wire::Wire::watch_since) once.
    pub(super) async fn watch_since(
        &self,
        zxid: i64,
        present: &[&str],
        missing: Option<&str>,
    ) -> Option<Vec<Watch>> {
        let watching = self.0.attempt(|connection| async move {
            let (link, sent) = (&connection.wire, self.runtime.now());
            let (reply, watches) = link.wire.watch_since(zxid, present, missing);
            Ok(link.hear(self, Kind::Read, sent, reply).await?.map(|()| watches))
        });
        watching.await.ok()??.ok()
    }

    /// Puts a write that changes nothing through the leader's log. Later reads are no older than this call.
    pub(super) async fn confirm(&self) -> Result<()> {
        self.call(&Confirm).await?.map_err(|code| self.site().refused("check", "/", code))
    }

    /// Does nothing if the node is gone.
    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        match self.call(&Delete(path)).await? {
            Ok(()) | Err(Code::NO_NODE) => Ok(()),
            Err(code) => Err(self.site().refused("delete", path, code)),
        }
    }

    /// Keeps trying to delete a ticket that the server would not let us delete.
    pub(super) fn leave_orphan(&self, path: &str) {
        let (this, path) = (self.clone(), Arc::<str>::from(path));
        self.0.leave_orphan(move || {
            let (this, path) = (this.clone(), path.clone());
            async move { this.delete(&path).await }
        });
    }

    /// Changes a ticket's data without losing a concurrent change. Returns whether the ticket stood.
    pub(super) async fn rewrite(&self, path: &str, change: impl Fn(&[u8]) -> Vec<u8> + Sync) -> Result<bool> {
        while let Some((old, stat)) = self.read(&Get(path)).await? {
            match self.attempt(&Set { path, data: &change(&old), if_version: stat.version }).await? {
                Some(Ok(())) => return Ok(true),
                Some(Err(Code::NO_NODE)) => break,
                Some(Err(Code::BAD_VERSION)) | None => {}
                Some(Err(code)) => return Err(self.site().refused("write to", path, code)),
            }
        }
        Ok(false)
    }
}
