//! What a session keeps from one connection to the next.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::call::Reply;
use super::news::News;
use super::waits::Waits;
use crate::model::error::{Error, Result};
use crate::runtime::watched::lock;

pub(super) struct State {
    pub(super) session: i64,
    /// What the store has granted.
    pub(super) ttl: Duration,
    /// None if the store had not been made. Such a session has no row, and ends once there is a store.
    pub(super) era: Mutex<Option<Era>>,
    /// Why the role may only read. Such a session has no row and no era either.
    pub(super) denial: Option<Error>,
    pub(super) news: Arc<News>,
    pub(super) waits: Waits,
}

/// One run of one server.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Era {
    id: i64,
    /// Rises with each failover.
    pub(super) lineage: i64,
}

impl Era {
    pub(super) fn of(reply: &Reply) -> Result<Self> {
        Ok(Self { id: reply.get("_era")?, lineage: reply.get("_lineage")? })
    }
}

impl State {
    /// A session that has no row yet.
    pub(super) fn new(ttl: Duration) -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        // The session 1 has the reservations.
        let session = ((high ^ low) >> 1).cast_signed().max(2);
        Self {
            session,
            ttl,
            era: Mutex::default(),
            denial: None,
            news: Arc::default(),
            waits: Waits::default(),
        }
    }

    pub(super) fn is_reader(&self) -> bool {
        self.denial.is_some()
    }

    /// The era that its requests name. A reader's are answered in any.
    pub(super) fn era(&self) -> Option<i64> {
        (!self.is_reader()).then(|| lock(&self.era).map_or(0, |era| era.id))
    }

    /// Whether the session waits for another's ticket, and has none that may hold.
    pub(super) fn only_waits(&self) -> bool {
        self.waits.has_any() && !self.news.may_hold()
    }

    /// Whether it only polls, and with a long way to go.
    pub(super) fn is_far_back(&self) -> bool {
        self.waits.are_all_far_back() && !self.news.may_hold()
    }

    pub(super) fn has_row(&self) -> bool {
        lock(&self.era).is_some()
    }
}
