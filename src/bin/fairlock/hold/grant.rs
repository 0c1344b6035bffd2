//! All that a run holds: its own tickets, and its entries into enclosing runs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use fairlock::{Guard, Guards, Outcome, Revocation};

use super::nest::entries::Entries;
use super::pleas::Plea;
use super::sharing::Held;
use crate::exit::Failure;
use crate::job::Variables;
use crate::os::channel::Descriptor;
use crate::os::supervise::TicketId;

/// How long a job that has been revoked goes on while we ask by whom.
const INQUIRY: Duration = Duration::from_secs(1);

pub struct Grant {
    pub name: String,
    /// What the job is told about NAME.
    pub held: Held,
    /// What nested runs are told about each of our own tickets.
    pub tickets: HashMap<String, Held>,
    /// Empty if every lock was re-entered. A pause that ends well replaces them.
    pub own: RefCell<Rc<Guards>>,
    pub entries: Entries,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub ttl: Duration,
    pub left: Duration,
}

impl Lease {
    /// How long until the job is told to end, or is paused. On a healthy link that time never comes.
    pub fn until_term(self) -> Duration {
        self.left.saturating_sub(self.ttl / 4)
    }

    pub fn until_kill(self) -> Duration {
        self.left.saturating_sub(self.ttl / 12)
    }
}

impl Grant {
    pub fn own(&self) -> Rc<Guards> {
        self.own.borrow().clone()
    }

    pub fn is_lost(&self) -> bool {
        self.own().is_lost()
    }

    /// Whether a job may start, or go on after a pause.
    pub fn has_time_to_spare(&self) -> bool {
        !self.is_lost() && self.lease().is_none_or(|lease| !lease.until_term().is_zero())
    }

    /// The lease that has least left. A local directory has none.
    pub fn lease(&self) -> Option<Lease> {
        let lease = |guard: &Guard| Some(Lease { ttl: guard.ttl()?, left: guard.lease_left()? });
        self.own().iter().filter_map(lease).min_by_key(|lease| lease.left)
    }

    /// The tickets that would outlive a killed supervisor.
    pub fn leased_tickets(&self) -> Vec<TicketId> {
        let own = self.own();
        let leased = own.iter().filter(|guard| guard.ttl().is_some());
        leased.map(|guard| TicketId { name: guard.name().into(), id: guard.id().into() }).collect()
    }

    pub fn variables(&self, held: String) -> Variables {
        let variables = [
            ("FAIRLOCK_NAME", Some(self.name.clone())),
            ("FAIRLOCK_FENCE", Some(self.held.fence.to_string())),
            ("FAIRLOCK_TICKET", Some(self.held.id.clone())),
            ("FAIRLOCK_SLOT", self.held.members.clone()),
            ("FAIRLOCK_PREVIOUS", self.held.previous.clone()),
            ("FAIRLOCK_HELD", Some(held)),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// What keeps the locks if we are killed, for as long as it is open.
    pub fn descriptors(&self) -> Result<Vec<Descriptor>, Failure> {
        let mut descriptors =
            self.entries.descriptors().map_err(|error| Failure::io("copy a descriptor", error))?;
        for guard in self.own().iter() {
            descriptors.extend(guard.keep_alive()?);
        }
        Ok(descriptors)
    }

    /// What has been asked of our tickets. A revocation comes before a release.
    pub fn plea(&self) -> Option<Plea> {
        let own = self.own();
        let guard =
            own.iter().filter(|guard| guard.is_revoked()).min_by_key(|guard| guard.is_asked_to_release())?;
        Some(Plea {
            name: guard.name().into(),
            id: guard.id().into(),
            is_release: guard.is_asked_to_release(),
        })
    }

    pub async fn revocation(&self, plea: &Plea) -> Option<Revocation> {
        let own = self.own();
        tokio::time::timeout(INQUIRY, own.get(&plea.name)?.revocation()).await.ok()?
    }

    pub fn announce_deadline(&self, within: Duration) {
        self.own().iter().for_each(|guard| guard.announce_deadline(within));
    }

    pub async fn regain(&self, within: Duration) -> fairlock::Result<()> {
        let guards = self.own().regain(within).await?;
        self.own.replace(Rc::new(guards));
        Ok(())
    }

    /// Says what the record is to show, if there is one.
    pub fn set_outcome(&self, outcome: Outcome, exit_code: Option<i32>) {
        if let Some(guard) = self.own().get(&self.name) {
            guard.set_outcome(outcome);
            exit_code.into_iter().for_each(|code| guard.set_exit_code(code));
        }
    }

    /// Nobody may be using [`own`](Self::own).
    pub async fn release(&self) -> fairlock::Result<()> {
        Rc::into_inner(self.own.take()).unwrap_or_default().release().await
    }
}
