//! How a run wants a lock, what it has of one, and what of that a nested run can have.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use fairlock::{Acquire, Client, Guard};
use serde::{Deserialize, Serialize};

use crate::exit::{self, Failure};

#[derive(Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub name: String,
    pub want: Want,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Want {
    Exclusive,
    Shared,
    Slots { count: u32, take: u32 },
    Pool { members: Vec<String>, take: u32 },
}

/// What is left of a timeout. It is zero only if it was: the library takes zero to mean a try.
pub fn time_left(timeout: Duration, began: Instant) -> Duration {
    timeout.saturating_sub(began.elapsed()).max(timeout.min(Duration::from_nanos(1)))
}

impl Wanted {
    pub fn request(&self, client: &Client) -> fairlock::Result<Acquire> {
        Ok(match &self.want {
            Want::Exclusive => client.mutex(&self.name)?.lock(),
            Want::Shared => client.rwlock(&self.name)?.read(),
            Want::Slots { count, take } => client.semaphore(&self.name, *count)?.acquire_many(*take),
            Want::Pool { members, take } => client.pool(&self.name, members)?.acquire_many(*take),
        })
    }
}

impl Want {
    /// Its list, and how many of that it takes.
    pub fn draw(&self) -> Option<(Vec<String>, usize)> {
        match self {
            Self::Slots { count, take } => {
                Some(((0..*count).map(|slot| slot.to_string()).collect(), *take as usize))
            }
            Self::Pool { members, take } => Some((members.clone(), *take as usize)),
            _ => None,
        }
    }

    pub fn sharing(&self) -> Sharing {
        match self {
            Self::Exclusive => Sharing::Exclusive,
            Self::Shared => Sharing::Shared,
            Self::Slots { count, .. } => Sharing::Slots(*count),
            Self::Pool { .. } => Sharing::Pool,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    Exclusive,
    Shared,
    Slots(u32),
    Pool,
}

impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("--exclusive"),
            Self::Shared => f.write_str("--shared"),
            Self::Slots(slots) => write!(f, "--slots {slots}"),
            Self::Pool => f.write_str("--pool"),
        }
    }
}

/// One lock of a run. Runs of other releases send and read this too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub address: String,
    pub id: String,
    pub fence: u64,
    sharing: Sharing,
    /// Joined by commas.
    pub members: Option<String>,
    /// For a recorded hold, how the last one ended.
    pub previous: Option<String>,
    /// The N of its `--supersede=N`.
    pub rank: Option<u64>,
    /// Whether its supervisor queues nested runs.
    #[serde(default)]
    pub has_turns: bool,
}

impl Held {
    pub fn new(client: &Client, guard: &Guard, sharing: Sharing, is_recorded: bool) -> Self {
        Self {
            address: client.address().into(),
            id: guard.id().into(),
            fence: guard.fence(),
            sharing,
            members: joined(guard.members()),
            previous: is_recorded.then(|| guard.previous().map_or("none", fairlock::Outcome::as_str).into()),
            rank: None,
            has_turns: true,
        }
    }

    /// A nested run with a rank is a step of that build, and must not run in another's hold.
    pub fn check_rank(&self, name: &str, wanted: u64) -> Result<(), Failure> {
        match self.rank {
            Some(rank) if rank == wanted => Ok(()),
            Some(rank) if rank > wanted => {
                let message = format!(
                    "the rank {wanted} is superseded: an enclosing run holds {name:?} with the rank {rank}"
                );
                Err(Failure::new(exit::SUPERSEDED, message))
            }
            _ => {
                let message = format!(
                    "an enclosing run holds {name:?} without the rank {wanted}; give both the same --supersede=N"
                );
                Err(Failure::new(exit::CONFLICT, message))
            }
        }
    }

    /// Two spellings of an address, such as other members of one cluster, can lead to the same ticket.
    pub async fn is_at(&self, client: &Client, name: &str) -> fairlock::Result<bool> {
        let is_it =
            |ticket: &fairlock::TicketInfo| ticket.id() == self.id && ticket.fence() == Some(self.fence);
        Ok(self.address == client.address() || client.queue(name).await?.iter().any(is_it))
    }

    /// What a nested run that has drawn these members holds.
    pub fn part(&self, want: &Want, members: Vec<String>) -> Self {
        Self { sharing: want.sharing(), members: joined(members), ..self.clone() }
    }

    /// What a nested run can ask for. It fails if more is wanted than is held: the wait would be for our own enclosing
    /// run.
    pub fn part_for(&self, name: &str, want: &Want) -> Result<Want, Failure> {
        let (held, wanted) = (self.sharing, want.sharing());
        let refuse = |what: String| {
            let remedy = "use the same option in both, or make the outer one exclusive";
            Failure::new(
                exit::CONFLICT,
                format!("an enclosing run holds {name:?} with {what} would wait for ever; {remedy}"),
            )
        };
        if held == Sharing::Exclusive {
            return Ok(want.clone());
        }
        let both_draw =
            matches!((held, wanted), (Sharing::Slots(_), Sharing::Pool) | (Sharing::Pool, Sharing::Slots(_)));
        if held != wanted && !both_draw {
            return Err(refuse(format!("{held}, so {wanted}")));
        }
        let Some((mut members, take)) = want.draw() else { return Ok(Want::Shared) };
        let ours = HashSet::<_>::from_iter(self.members.iter().flat_map(|members| members.split(',')));
        members.retain(|member| ours.contains(member.as_str()));
        if members.len() < take {
            return Err(refuse(format!("{} of these members, so taking {take}", members.len())));
        }
        Ok(Want::Pool { members, take: take as u32 })
    }
}

fn joined(members: Vec<String>) -> Option<String> {
    (!members.is_empty()).then(|| members.join(","))
}
