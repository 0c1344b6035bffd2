//! One connection to one member. Once given up, it is never used again.

use std::sync::Mutex;

use super::service::Service;
use crate::runtime::Moment;
use crate::runtime::watched::{Watched, lock};

pub(crate) struct Connection<S: Service> {
    pub(crate) wire: S::Wire,
    pub(super) member: usize,
    pub(super) opened: Moment,
    pub(super) health: Watched<Health>,
    pub(super) heard: Mutex<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Good,
    /// A heartbeat is overdue. It stays in use until it answers or another member does.
    Silent,
    Lost,
    /// Lost, and the session has its next connection.
    Replaced,
}

impl<S: Service> Connection<S> {
    pub(super) fn new(wire: S::Wire, member: usize, now: Moment) -> Self {
        Self { wire, member, opened: now, health: Watched::new(Health::Good), heard: Mutex::new(now) }
    }

    pub(crate) async fn lost(&self) {
        self.health.when(|health| *health >= Health::Lost).await;
    }

    /// Records that bytes came. Where a heartbeat waits behind other replies, a long one is not silence.
    pub(crate) fn hear(&self, now: Moment) {
        *lock(&self.heard) = now;
    }

    pub(super) fn health(&self) -> Health {
        self.health.read(|health| *health)
    }

    /// Returns whether it was still in use, and so has changed.
    pub(super) fn mark(&self, new: Health) -> bool {
        self.health.update(|health| {
            let is_in_use = *health < Health::Lost;
            *health = if is_in_use { new } else { new.max(*health) };
            is_in_use
        })
    }
}
