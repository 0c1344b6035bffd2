//! What the tickets of one session share.

use std::sync::Arc;

use super::batch::Batches;
use super::late_creates::LateCreates;
use super::predecessor::Predecessors;
use super::requests::Requests;

pub(super) struct Shared {
    pub(super) requests: Requests,
    pub(super) batches: Arc<Batches>,
    pub(super) late_creates: Arc<LateCreates>,
    pub(super) predecessors: Predecessors,
}

impl Shared {
    pub(super) fn new(requests: Requests) -> Arc<Self> {
        Arc::new(Self {
            batches: Batches::new(requests.clone()),
            late_creates: LateCreates::new(requests.clone()),
            predecessors: Predecessors::new(requests.clone()),
            requests,
        })
    }
}
