//! The queues of `fairlock flock`, which are named for a file's identity and shown under its path.

use std::path::Path;

use fairlock::{Client, TicketInfo};

use super::lock::Lock;
use crate::aside::Listed;
use crate::os::machine;

/// As docs/internals/format.md has them.
const PREFIX: &str = "fairlock.flock/";

/// The queues of the file at `path`, if there is such a file. It has one for each kind of lock and range that is awaited.
pub(super) async fn named(client: &Client, path: Option<&str>) -> fairlock::Result<Option<Vec<Lock>>> {
    let path = path.filter(|_| !client.address().contains("://"));
    let Some(path) = path.and_then(|path| dunce::canonicalize(path).ok()) else { return Ok(None) };
    let Ok((device, inode)) = machine::identity(&path) else { return Ok(None) };
    let whole = format!("{PREFIX}{device}-{inode}");
    let lock = |queue: String, tickets: Vec<TicketInfo>| Lock {
        name: path.to_string_lossy().into(),
        tickets: tickets.into_iter().map(|info| Listed { info, is_aside: false }).collect(),
        queue: Some(queue),
    };
    let mut queues = client.queues(Some(PREFIX)).await?;
    queues.retain(|queue, _| {
        queue.strip_prefix(&whole).is_some_and(|kind| kind.is_empty() || kind.starts_with('-'))
    });
    if queues.is_empty() {
        queues.insert(whole, Vec::new());
    }
    Ok(Some(queues.into_iter().map(|(queue, tickets)| lock(queue, tickets)).collect()))
}

/// Each waiter's label is the file's path. No name starts with a slash, so a label cannot pass for one.
pub(super) fn under_its_path(lock: Lock) -> Lock {
    let is_plain = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !lock.name.strip_prefix(PREFIX).is_some_and(is_plain) {
        return lock;
    }
    let path = lock
        .tickets
        .iter()
        .rev()
        .find_map(|ticket| ticket.info.label().filter(|path| Path::new(path).is_absolute()));
    Lock { name: path.unwrap_or(&lock.name).into(), queue: Some(lock.name), tickets: lock.tickets }
}
