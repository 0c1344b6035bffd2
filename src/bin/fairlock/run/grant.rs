//! All that a run holds: its own tickets, and its entries into enclosing runs.

use std::future::pending;
use std::time::Duration;

use fairlock::{Guard, Guards};

use super::nest::Entries;
use crate::supervise::TicketId;

pub struct Grant {
    /// What the job is told about NAME.
    pub name: String,
    pub fence: u64,
    pub slot: Option<u32>,
    /// How our ticket for NAME shares it. The others are exclusive.
    pub mode: fairlock::Mode,
    /// None if every lock was re-entered.
    pub own: Option<Guards>,
    pub entries: Entries,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub ttl: Duration,
    pub left: Duration,
}

impl Grant {
    pub fn guards(&self) -> impl Iterator<Item = &Guard> {
        self.own.iter().flatten()
    }

    /// The lease that has least left. A local directory has none.
    pub fn lease(&self) -> Option<Lease> {
        let leases =
            self.guards().filter_map(|guard| Some(Lease { ttl: guard.ttl()?, left: guard.lease_left()? }));
        leases.min_by_key(|lease| lease.left)
    }

    /// The tickets that would outlive a killed supervisor.
    pub fn leased_tickets(&self) -> Vec<TicketId> {
        let leased = self.guards().filter(|guard| guard.ttl().is_some());
        leased.map(|guard| TicketId { name: guard.name().into(), id: guard.id().into() }).collect()
    }

    pub fn variables(&self, held: String) -> Vec<(String, Option<String>)> {
        let variables = [
            ("FAIRLOCK_NAME", Some(self.name.clone())),
            ("FAIRLOCK_FENCE", Some(self.fence.to_string())),
            ("FAIRLOCK_SLOT", self.slot.map(|slot| slot.to_string())),
            ("FAIRLOCK_HELD", Some(held)),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub async fn lost(&self) -> fairlock::Error {
        match &self.own {
            Some(guards) => guards.lost().await,
            None => pending().await,
        }
    }

    /// The name of a lock whose holder has been asked to leave.
    pub fn revoked_name(&self) -> Option<&str> {
        self.guards().find(|guard| guard.is_revoked()).map(Guard::name)
    }

    pub async fn revoked(&self) {
        match &self.own {
            Some(guards) => guards.revoked().await,
            None => pending().await,
        }
    }

    pub async fn release(self) -> fairlock::Result<()> {
        match self.own {
            Some(guards) => guards.release().await,
            None => Ok(()),
        }
    }
}
