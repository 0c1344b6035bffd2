//! Making a ticket: exactly one, whatever replies are lost, and only with a number that orders it.

use zookeeper_client as zk;

use super::connection::{Answer, Connection, Kind, Tenancy};
use super::naming::{self, LAST_NUMBER};
use super::orphan::Orphan;
use super::strays;
use crate::error::{Error, ErrorKind, Result};
use crate::name::Name;
use crate::queue::ticket::Mode;

/// A ticket as the server made it.
pub(super) struct Made {
    pub(super) id: String,
    pub(super) number: i64,
    pub(super) czxid: i64,
    /// The lock's children, read after it.
    pub(super) children: Option<Vec<String>>,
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
            Some(Err(zk::Error::NoNode)) => {
                Box::pin(make_containers(connection, &lock)).await.map(|()| None)?
            }
            Some(Err(error)) => return Err(connection.site.refused("create a ticket under", &lock, &error)),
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
    let request = connection.attempt(Kind::Write, |client| async move {
        let path = format!("{lock}/{prefix}");
        let created =
            client.create(&path, data, &connection.site.options(zk::CreateMode::EphemeralSequential));
        // The server answers in order, so this listing shows the ticket.
        let listed = list.then(|| client.list_children(lock));
        let (stat, number) = created.await?;
        let children = match listed {
            Some(listed) => listed.await.ok(),
            None => None,
        };
        Ok(Made { id: format!("{prefix}{number}"), number: number.into_i64(), czxid: stat.czxid, children })
    });
    request.await
}

/// The ticket that an unanswered create made, if it made one.
pub(super) async fn find(connection: &Connection, lock: &str, prefix: &str) -> Result<Option<Made>> {
    // The create may still be on its way through the log. A write is ordered behind it, whereas a `sync` on
    // the leader does not wait for it.
    connection.confirm().await?;
    let search = connection.call(Kind::Read, |client| async move {
        let children = client.list_children(lock).await?;
        for id in &children {
            let Some(Ok(number)) = id.strip_prefix(prefix).map(str::parse) else { continue };
            let stat = client.check_stat(&format!("{lock}/{id}")).await?;
            if let Some(stat) = stat.filter(|stat| stat.ephemeral_owner == connection.session_id) {
                return Ok(Some(Made { id: id.clone(), number, czxid: stat.czxid, children: None }));
            }
        }
        Ok(None)
    });
    match search.await? {
        Ok(found) => Ok(found),
        Err(zk::Error::NoNode) => Ok(None),
        Err(error) => Err(connection.site.refused("list", lock, &error)),
    }
}

/// Makes `lock` and whatever is missing above it.
async fn make_containers(connection: &Connection, lock: &str) -> Result<()> {
    let mut missing = vec![lock];
    while let Some(&path) = missing.last() {
        let create = connection.call(Kind::Write, |client| async move {
            let (site, child) = (&connection.site, format!("{path}/{}", naming::release_marker("none")));
            let mut multi = client.new_multi_writer();
            multi.add_create(path, &[], &site.options(zk::CreateMode::Container))?;
            // The server sweeps only a container that has had a child, and we may die before ours comes.
            multi.add_create(&child, &[], &site.options(zk::CreateMode::Persistent))?;
            multi.add_delete(&child, None)?;
            Ok(multi.commit().await?)
        });
        match (create.await?, path.rsplit_once('/')) {
            (Ok(_) | Err(zk::Error::NodeExists), _) => drop(missing.pop()),
            (Err(zk::Error::NoNode), Some((parent, _))) if !parent.is_empty() => missing.push(parent),
            (Err(error), _) => return Err(connection.site.refused("create", path, &error)),
        }
    }
    Ok(())
}

/// Takes back the ticket `id`, whose number is useless, and deletes the lock's node if nothing else is in it.
async fn restart_counter(tenancy: &Tenancy, lock: &str, id: &str) -> Result<()> {
    let connection = &*tenancy.0;
    let delete = |path: String| async move {
        let path = &*path;
        match connection.call(Kind::Write, |client| async move { client.delete(path, None).await }).await? {
            Ok(()) | Err(zk::Error::NoNode) => Ok(()),
            Err(error) => Err(exhausted(connection, lock, path, &error)),
        }
    };
    let path = format!("{lock}/{id}");
    delete(path.clone()).await.inspect_err(|_| Orphan::At(path).leave(tenancy))?;
    delete(lock.into()).await
}

fn exhausted(connection: &Connection, lock: &str, path: &str, error: &zk::Error) -> Error {
    let remedy = match error {
        zk::Error::NotEmpty => {
            "it restarts by itself once that node has no tickets and no nested locks".into()
        }
        _ => format!("delete that node to restart it ({})", connection.site.refused("delete", path, error)),
    };
    Error::new(ErrorKind::Io, format!("ZooKeeper's sequence counter for {lock:?} has run out; {remedy}"))
}
