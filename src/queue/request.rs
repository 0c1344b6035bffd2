//! What a ticket is asked to get, and the errors of a wait that does not get it.

use std::sync::Arc;
use std::time::Duration;

use crate::model::data;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::pool::Share;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Mode};
use crate::runtime::Moment;
use crate::store::{OwnTicket, Session};

pub(crate) struct Request {
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    /// What a pool ticket asks for.
    pub(crate) share: Option<Arc<Share>>,
    pub(crate) terms: Terms,
}

impl Request {
    /// Its ticket, with the share that it asks for.
    pub(super) fn entry_of(&self, ticket: &dyn OwnTicket) -> Entry {
        Entry { share: self.share.clone(), ..ticket.entry().clone() }
    }
}

/// What is the same for every lock that one caller asks for.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) label: Option<Arc<str>>,
    pub(crate) ttl: Duration,
    /// When to stop waiting for other tickets.
    pub(crate) deadline: Option<Moment>,
    pub(crate) is_try: bool,
    pub(crate) claim_within: Option<Duration>,
    pub(crate) supersedes: bool,
    /// The number by which a superseding request is compared first.
    pub(crate) rank: Option<u64>,
    /// How new a superseding request is, if its first ticket is not to decide that.
    pub(crate) first_fence: Option<u64>,
}

impl Terms {
    pub(crate) fn busy(&self, name: &Name) -> Error {
        let message =
            if self.is_try { format!("{name:?} is busy") } else { format!("timed out waiting for {name:?}") };
        Error::new(ErrorKind::Busy, message)
    }
}

pub(crate) fn unready(name: &Name) -> Error {
    Error::new(ErrorKind::Busy, format!("gave up on {name:?}: its turn came, but it was not ready in time"))
}

pub(crate) fn removed(name: &Name) -> Error {
    Error::new(ErrorKind::Revoked, format!("the ticket for {name:?} was removed while it waited"))
}

pub(super) fn revoked(name: &Name, why: Option<Revocation>) -> Error {
    let why = why.map(|why| format!(", {why}")).unwrap_or_default();
    Error::new(ErrorKind::Revoked, format!("the ticket for {name:?} was revoked while it waited{why}"))
}

pub(super) async fn revocation_of(
    session: &dyn Session,
    name: &Name,
    ticket: &Entry,
) -> Result<Option<Revocation>> {
    let stored = session.inspect(name).await?.into_iter().find(|other| other.entry.id == ticket.id);
    Ok(data::details(&stored.ok_or_else(|| removed(name))?.data).revocation)
}

pub(super) fn superseded(name: &Name) -> Error {
    Error::new(ErrorKind::Superseded, format!("a newer request for {name:?} has superseded this one"))
}

pub(super) fn overloaded(name: &Name) -> Error {
    let message = format!(
        "timed out on {name:?}: the service is overloaded with this client's requests; make fewer at once, or allow more time"
    );
    Error::new(ErrorKind::Unreachable, message)
}

/// How long a request stays out of the queue after it has been set back `times` times before.
pub(crate) fn back_off(times: u32) -> Duration {
    Duration::from_millis(50 << times.min(5)).min(Duration::from_secs(1))
}

/// Why a ticket is about to be deleted.
pub(super) enum End {
    /// Its owner is done with it, or its `max_hold` has passed.
    Unwanted,
    SteppedBack,
    Removed,
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
