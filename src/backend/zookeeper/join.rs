//! Making a ticket: exactly one, whatever replies are lost, and only with a number that orders it.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join as both};

use super::naming::{self, LAST_NUMBER};
use super::requests::Requests;
use super::service::Link;
use super::shared::Shared;
use super::wire::{Answer, Children, Code, Create, Delete, Exists, Lifetime, List, Multi, Step};
use crate::driver::service::Fault;
use crate::model::error::{Error, ErrorKind, Result};
use crate::store::Join;

/// A ticket as the server made it.
pub(super) struct Made {
    pub(super) id: Arc<str>,
    pub(super) number: i64,
    pub(super) czxid: i64,
    /// The lock's children, read after it.
    pub(super) children: Option<Children>,
}

/// Call it under a tenancy.
pub(super) async fn join(shared: &Arc<Shared>, join: &Join<'_>) -> Result<Made> {
    let requests = &shared.requests;
    let lock = Arc::<str>::from(requests.site().lock_path(join.name));
    loop {
        let prefix = Arc::<str>::from(naming::new_prefix(requests.site().dialect, join.mode));
        let kept = (shared.clone(), lock.clone(), prefix.clone());
        let (lock, prefix) = (&*lock, &*prefix);
        let made = requests.create(
            join,
            |connection| async move { create(requests, &connection.wire, lock, prefix, join).await },
            || async { Ok(find(shared, lock, prefix).await?.map(Ok)) },
            move || undo(kept.clone()),
        );
        // The rare paths are boxed, so that a thousand creates in flight stay small.
        match made.await? {
            Some(Ok(made)) if (0..LAST_NUMBER).contains(&made.number) => return Ok(made),
            Some(Ok(made)) => Box::pin(restart_counter(requests, lock, &made.id)).await?,
            // The server may sweep an empty container away at any time.
            Some(Err(Code::NO_NODE)) => Box::pin(make_containers(requests, lock)).await?,
            Some(Err(code)) => return Err(requests.site().refused("create a ticket under", lock, code)),
            None => {}
        }
    }
}

async fn create(
    requests: &Requests,
    link: &Link,
    lock: &str,
    prefix: &str,
    join: &Join<'_>,
) -> Result<Answer<Made>, Fault> {
    let path = &*format!("{lock}/{prefix}");
    let create = Create { path, data: &join.data, lifetime: Lifetime::Ticket, acl: requests.site().acl };
    let created = link.ask(requests, &create);
    // The server answers in order, so this listing shows the ticket.
    let listed = OptionFuture::from(join.list.then(|| link.ask(requests, &List(lock))));
    let (created, listed) = both(created, listed).await;
    let (made, stat) = match created? {
        Ok(made) => made,
        Err(code) => return Ok(Err(code)),
    };
    let number = made.strip_prefix(path).and_then(|digits| digits.parse().ok());
    let number = number.ok_or_else(|| Fault::Unknown("it made a ticket of another name".into()))?;
    let (id, children) = (made[lock.len() + 1..].into(), listed.and_then(|listed| listed.ok()?.ok()));
    Ok(Ok(Made { id, number, czxid: stat.czxid, children }))
}

async fn undo((shared, lock, prefix): (Arc<Shared>, Arc<str>, Arc<str>)) -> Result<()> {
    let Some(made) = find(&shared, &lock, &prefix).await? else { return Ok(()) };
    shared.requests.delete(&format!("{lock}/{}", made.id)).await
}

/// The ticket that an unanswered create made. If it has made none, one that it makes later is deleted.
async fn find(shared: &Shared, lock: &str, prefix: &str) -> Result<Option<Made>> {
    let requests = &shared.requests;
    // The create may still be on its way through the log. A write is ordered behind it, whereas a `sync` on
    // the leader does not wait for it.
    requests.confirm().await?;
    let children = requests.read(&List(lock)).await?.unwrap_or_default();
    for id in children.iter() {
        let Some(Ok(number)) = id.strip_prefix(prefix).map(str::parse) else { continue };
        let stat = requests.read(&Exists(&format!("{lock}/{id}"))).await?;
        if let Some(stat) = stat.filter(|stat| stat.owner == requests.state.pass.session) {
            return Ok(Some(Made { id: id.into(), number, czxid: stat.czxid, children: None }));
        }
    }
    shared.late_creates.expect(lock, prefix);
    Ok(None)
}

/// Makes `lock` and whatever is missing above it.
pub(super) async fn make_containers(requests: &Requests, lock: &str) -> Result<()> {
    let mut missing = vec![lock];
    while let Some(&path) = missing.last() {
        let (acl, child) = (requests.site().acl, &*format!("{path}/{}", naming::release_marker("none")));
        let steps = [
            Step::Create(path, Lifetime::Container, acl),
            // The server sweeps only a container that has had a child, and we may die before ours comes.
            Step::Create(child, Lifetime::Persistent, acl),
            Step::Delete(child),
        ];
        match (requests.call(&Multi(&steps)).await?, path.rsplit_once('/')) {
            (Ok(_) | Err(Code::NODE_EXISTS), _) => drop(missing.pop()),
            (Err(Code::NO_NODE), Some((parent, _))) if !parent.is_empty() => missing.push(parent),
            (Err(code), _) => return Err(requests.site().refused("create", path, code)),
        }
    }
    Ok(())
}

/// Takes back the ticket `id`, whose number is useless, and deletes the lock's node if nothing else is in it.
async fn restart_counter(requests: &Requests, lock: &str, id: &str) -> Result<()> {
    let delete = |path: String| async move {
        let path = &*path;
        match requests.call(&Delete(path)).await? {
            Ok(()) | Err(Code::NO_NODE) => Ok(()),
            Err(code) => Err(exhausted(requests, lock, path, code)),
        }
    };
    let path = format!("{lock}/{id}");
    delete(path.clone()).await.inspect_err(|_| requests.leave_orphan(&path))?;
    delete(lock.into()).await
}

fn exhausted(requests: &Requests, lock: &str, path: &str, code: Code) -> Error {
    let remedy = match code {
        Code::NOT_EMPTY => "it restarts by itself once that node has no tickets and no nested locks".into(),
        _ => format!("delete that node to restart it ({})", requests.site().refused("delete", path, code)),
    };
    Error::new(ErrorKind::Io, format!("ZooKeeper's sequence counter for {lock:?} has run out; {remedy}"))
}
