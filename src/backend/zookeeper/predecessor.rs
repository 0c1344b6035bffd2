//! Waiting for the release of an exclusive ticket of fairlock's, which takes two watches: one on the ticket,
//! and one on the marker that only its holder's release makes.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::timeout;

use super::naming;
use super::requests::Requests;
use super::wire::{Event, Exists, Get, Watch};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::runtime::watched::lock;
use crate::store::Wake;

/// A watch that is set without reading shows no refusal, and some servers then keep its event back. So it is
/// relied on only for this long.
const UNCHECKED: Duration = Duration::from_secs(1);

/// A session that keeps coming back to one lock sets those two watches and its own ticket's in one request.
pub(super) struct Predecessors {
    requests: Requests,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The lock in which it last read a ticket ahead.
    name: Option<Name>,
    /// By the path of the ticket ahead.
    prepared: Option<(String, Watches)>,
}

struct Watches {
    ticket: Watch,
    marker: Watch,
}

impl Watches {
    /// `None` if the ticket is not known to be gone.
    async fn wake(&self) -> Option<Wake> {
        (self.ticket.fired().await == Event::Deleted).then(|| verdict(&self.marker))
    }
}

/// The release makes the marker before it deletes the ticket, so that event is here if it ever comes.
fn verdict(marker: &Watch) -> Wake {
    if marker.event() == Some(Event::Created) { Wake::Cleared } else { Wake::Changed }
}

impl Predecessors {
    pub(super) fn new(requests: Requests) -> Self {
        Self { requests, state: Mutex::default() }
    }

    fn paths(&self, name: &Name, ahead: &Entry) -> [String; 2] {
        [&*ahead.id, &naming::release_marker(&ahead.id)]
            .map(|child| self.requests.site().child_path(name, child))
    }

    /// Gets ready for the session's only ticket, made at `czxid`, to wait for `ahead`. Gives the watch on its
    /// path `own`, or `None` if nothing was done.
    pub(super) async fn prepare(
        &self,
        name: &Name,
        ahead: &Entry,
        (own, czxid): (&str, i64),
    ) -> Option<Watch> {
        if self.requests.tickets() != 1 || lock(&self.state).name.as_ref() != Some(name) {
            return None;
        }
        let [path, marker] = self.paths(name, ahead);
        let watches = self.requests.watch_since(czxid, &[own, &path], Some(&marker)).await?;
        let [own, ticket, marker] = watches.try_into().ok()?;
        lock(&self.state).prepared = Some((path, Watches { ticket, marker }));
        Some(own)
    }

    /// Ends the watches of a wait that never began.
    pub(super) fn forget(&self) {
        lock(&self.state).prepared = None;
    }

    /// Sleeps until `ahead` has gone, and tells whether it was released by a holder.
    pub(super) async fn wait(&self, name: &Name, ahead: &Entry) -> Result<Wake> {
        let [path, marker] = &self.paths(name, ahead);
        let prepared = lock(&self.state).prepared.take_if(|(prepared, _)| prepared == path);
        if let Some((_, watches)) = &prepared
            && let Ok(Some(wake)) = timeout(UNCHECKED, watches.wake()).await
        {
            return Ok(wake);
        }
        loop {
            let reads = (Exists(marker), Get(path));
            let ((_, marker), (read, ticket)) =
                Box::pin(try_join(self.requests.watch(&reads.0), self.requests.watch(&reads.1))).await?;
            if self.requests.found(path, read)?.is_none() {
                return Ok(verdict(prepared.as_ref().map_or(&marker, |(_, earlier)| &earlier.marker)));
            }
            lock(&self.state).name = Some(name.clone());
            if let Some(wake) = (Watches { ticket, marker }).wake().await {
                return Ok(wake);
            }
        }
    }
}
