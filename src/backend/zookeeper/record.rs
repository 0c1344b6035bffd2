//! Records, which lie apart from every lock's node: there they would keep it from being swept, and other
//! clients would take them for tickets.

use super::join::make_containers;
use super::requests::Requests;
use super::wire::{Code, Get, Multi, Step};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::ticket::Entry;
use crate::store::{StoredRecord, Version};

fn parent(requests: &Requests) -> String {
    format!("{}/fairlock.records", requests.site().root)
}

fn path(requests: &Requests, name: &Name) -> String {
    format!("{}/{}", parent(requests), name.as_str().replace('%', "%25").replace('/', "%2F"))
}

pub(super) async fn read(requests: &Requests, name: &Name) -> Result<StoredRecord> {
    requests.confirm().await?;
    let path = path(requests, name);
    let node = requests.read(&Get(&path)).await?;
    if node.as_ref().is_some_and(|(data, _)| data.is_empty()) {
        // The server would sweep it, and a record with it.
        let message =
            format!("a lock has the node {path:?}, where the record of {name:?} belongs; rename that lock");
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    Ok(node.map(|(data, stat)| StoredRecord { version: Some(stat.version as u64), data }).unwrap_or_default())
}

pub(super) async fn write(
    requests: &Requests,
    name: &Name,
    ticket: Option<&Entry>,
    old: Version,
    data: &[u8],
) -> Result<bool> {
    let (site, path) = (requests.site(), &*path(requests, name));
    let ticket = ticket.map(|ticket| site.child_path(name, &ticket.id));
    let replace = Step::Replace { path, old: old.map(|version| version as i32), data, acl: site.acl };
    let steps = Vec::from_iter(ticket.as_deref().map(Step::Check).into_iter().chain([replace]));
    match requests.attempt(&Multi(&steps)).await? {
        Some(Ok(())) => Ok(true),
        Some(Err(Code::NO_NODE)) if old.is_none() => {
            make_containers(requests, &parent(requests)).await.map(|()| false)
        }
        Some(Err(Code::NO_NODE | Code::NODE_EXISTS | Code::BAD_VERSION)) | None => Ok(false),
        Some(Err(code)) => Err(site.refused("write to", path, code)),
    }
}
