//! Making a ticket: exactly one, whatever replies are lost, and only with a number that orders it.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join as both};

use super::connection::{Connection, Tenancy};
use super::naming::{self, LAST_NUMBER};
use super::orphan::Orphan;
use super::strays;
use super::wire::{Answer, Children, Code, Create, Delete, Exists, Lifetime, List, Multi, Step};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Mode;

/// A ticket as the server made it.
pub(super) struct Made {
    pub(super) id: Arc<str>,
    pub(super) number: i64,
    pub(super) czxid: i64,
    /// The lock's children, read after it.
    pub(super) children: Option<Children>,
}

pub(super) async fn join(
    tenancy: &Tenancy,
    name: &Name,
    mode: Mode,
    data: &[u8],
    list: bool,
) -> Result<Made> {
    let connection = &*tenancy.0;
    let lock = connection.site.lock_path(name);
    loop {
        let prefix = naming::new_prefix(connection.site.dialect, mode);
        // The rare paths are boxed, so that a thousand creates in flight stay small.
        let made = match create(connection, &lock, &prefix, data, list).await? {
            Some(Ok(made)) => Some(made),
            // The server may sweep an empty container away at any time.
            Some(Err(Code::NO_NODE)) => Box::pin(make_containers(connection, &lock)).await.map(|()| None)?,
            Some(Err(code)) => return Err(connection.site.refused("create a ticket under", &lock, code)),
            None => {
                let leave =
                    |_: &_| Orphan::Unfound { lock: lock.clone(), prefix: prefix.clone() }.leave(tenancy);
                let found = Box::pin(find(connection, &lock, &prefix)).await.inspect_err(leave)?;
                if found.is_none() {
                    strays::expect(&tenancy.0, &lock, prefix);
                }
                found
            }
        };
        match made {
            Some(made) if (0..LAST_NUMBER).contains(&made.number) => return Ok(made),
            Some(made) => Box::pin(restart_counter(tenancy, &lock, &made.id)).await?,
            None => {}
        }
    }
}

async fn create(
    connection: &Connection,
    lock: &str,
    prefix: &str,
    data: &[u8],
    list: bool,
) -> Result<Option<Answer<Made>>> {
    let (path, listing) = (&*format!("{lock}/{prefix}"), List(lock));
    let create = Create { path, data, lifetime: Lifetime::Ticket, acl: connection.site.acl };
    // The server answers in order, so this listing shows the ticket.
    let listed = OptionFuture::from(list.then(|| connection.attempt(&listing)));
    let (created, listed) = both(connection.attempt(&create), listed).await;
    let children = listed.and_then(|listed| listed.ok()??.ok());
    Ok(match created? {
        Some(Ok((made, stat))) => made.strip_prefix(path).and_then(|digits| {
            let (id, number) = (format!("{prefix}{digits}").into(), digits.parse().ok()?);
            Some(Ok(Made { id, number, czxid: stat.czxid, children }))
        }),
        Some(Err(code)) => Some(Err(code)),
        None => None,
    })
}

/// The ticket that an unanswered create made, if it made one.
pub(super) async fn find(connection: &Connection, lock: &str, prefix: &str) -> Result<Option<Made>> {
    // The create may still be on its way through the log. A write is ordered behind it, whereas a `sync` on
    // the leader does not wait for it.
    connection.confirm().await?;
    let children = connection.read(&List(lock)).await?.unwrap_or_default();
    for id in children.iter() {
        let Some(Ok(number)) = id.strip_prefix(prefix).map(str::parse) else { continue };
        let stat = connection.read(&Exists(&format!("{lock}/{id}"))).await?;
        if let Some(stat) = stat.filter(|stat| stat.owner == connection.session_id) {
            return Ok(Some(Made { id: id.into(), number, czxid: stat.czxid, children: None }));
        }
    }
    Ok(None)
}

/// Makes `lock` and whatever is missing above it.
async fn make_containers(connection: &Connection, lock: &str) -> Result<()> {
    let mut missing = vec![lock];
    while let Some(&path) = missing.last() {
        let (acl, child) = (connection.site.acl, &*format!("{path}/{}", naming::release_marker("none")));
        let steps = [
            Step::Create(path, Lifetime::Container, acl),
            // The server sweeps only a container that has had a child, and we may die before ours comes.
            Step::Create(child, Lifetime::Persistent, acl),
            Step::Delete(child),
        ];
        match (connection.call(&Multi(&steps)).await?, path.rsplit_once('/')) {
            (Ok(_) | Err(Code::NODE_EXISTS), _) => drop(missing.pop()),
            (Err(Code::NO_NODE), Some((parent, _))) if !parent.is_empty() => missing.push(parent),
            (Err(code), _) => return Err(connection.site.refused("create", path, code)),
        }
    }
    Ok(())
}

/// Takes back the ticket `id`, whose number is useless, and deletes the lock's node if nothing else is in it.
async fn restart_counter(tenancy: &Tenancy, lock: &str, id: &str) -> Result<()> {
    let connection = &*tenancy.0;
    let delete = |path: String| async move {
        let path = &*path;
        match connection.call(&Delete(path)).await? {
            Ok(()) | Err(Code::NO_NODE) => Ok(()),
            Err(code) => Err(exhausted(connection, lock, path, code)),
        }
    };
    let path = format!("{lock}/{id}");
    delete(path.clone()).await.inspect_err(|_| Orphan::At(path).leave(tenancy))?;
    delete(lock.into()).await
}

fn exhausted(connection: &Connection, lock: &str, path: &str, code: Code) -> Error {
    let remedy = match code {
        Code::NOT_EMPTY => "it restarts by itself once that node has no tickets and no nested locks".into(),
        _ => format!("delete that node to restart it ({})", connection.site.refused("delete", path, code)),
    };
    Error::new(ErrorKind::Io, format!("ZooKeeper's sequence counter for {lock:?} has run out; {remedy}"))
}
