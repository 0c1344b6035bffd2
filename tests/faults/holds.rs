//! A history, regrouped into what is known for certain about each grant.
//!
//! A process can be paused between any call and the reading of the clock. So a hold is taken to last only
//! from its first to its last `Valid`: both times were read after the grant, and before a guard that stays
//! lost once lost said that it was not.

use std::collections::BTreeMap;

use super::history::{Entry, Event, Mode, Seconds, Step, Turn};

#[derive(Clone, Debug)]
pub struct Hold {
    pub turn: Turn,
    pub lock: String,
    pub mode: Mode,
    pub asked: Seconds,
    /// When the granted ticket was known to stand. A waiter that had to join again does not know.
    pub made: Option<Seconds>,
    pub sequence: u64,
    pub fence: u64,
    pub slot: Option<u32>,
    /// The first and the last time that it was seen valid.
    pub valid: Option<(Seconds, Seconds)>,
    /// Until when the guard would have called itself valid in total silence.
    pub deadline: Option<Seconds>,
    pub least_left: Option<Seconds>,
    pub lost: Option<Seconds>,
    pub releasing: Option<Seconds>,
    pub admitted: Vec<Seconds>,
}

impl Hold {
    pub fn is_exclusive(&self) -> bool {
        matches!(self.mode, Mode::Mutex | Mode::Write)
    }

    pub fn conflicts_with(&self, other: &Hold) -> bool {
        let conflict = match (self.mode, other.mode) {
            (Mode::Read, Mode::Read) => false,
            (Mode::Slot, Mode::Slot) => self.slot == other.slot,
            _ => true,
        };
        conflict && self.lock == other.lock
    }

    /// When it was first seen valid, or never.
    pub fn start(&self) -> Seconds {
        self.valid.map_or(Seconds::INFINITY, |(first, _)| first)
    }

    /// The first conflicting hold after this one, among holds in the order of [`gather`].
    pub fn successor<'a>(&self, holds: &'a [Hold]) -> Option<&'a Hold> {
        let later = &holds[holds.partition_point(|hold| hold.start() <= self.start())..];
        later.iter().find(|hold| hold.valid.is_some() && hold.conflicts_with(self))
    }

    /// When the lock passed on, if that was the service's doing and not a release.
    pub fn passed_on(&self, holds: &[Hold]) -> Option<Seconds> {
        let start = self.successor(holds)?.start();
        self.releasing.is_none_or(|releasing| start < releasing).then_some(start)
    }

    fn note(&mut self, at: Seconds, step: &Step) {
        match *step {
            Step::Valid { left } => {
                self.valid = Some((self.start().min(at), at));
                if let Some(left) = left {
                    self.deadline = Some(self.deadline.unwrap_or(at).max(at + left));
                    self.least_left = Some(self.least_left.unwrap_or(left).min(left));
                }
            }
            Step::Admitted => self.admitted.push(at),
            Step::Lost { .. } => self.lost = Some(at),
            Step::Regained => self.lost = None,
            Step::Releasing => self.releasing = Some(at),
            _ => {}
        }
    }
}

/// The holds that were asked for within `history`, by their start.
pub fn gather(history: &[Entry]) -> Vec<Hold> {
    let (mut asked, mut made, mut holds) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for &Entry { at, ref event } in history {
        let &Event::Step(turn, ref step) = event else { continue };
        match step {
            Step::Asked { lock, mode } => drop(asked.insert(turn, (at, lock, *mode))),
            Step::Made { id } => drop(made.insert((turn, id), at)),
            &Step::Granted { ref id, sequence, fence, slot } => {
                let Some(&(asked, lock, mode)) = asked.get(&turn) else { continue };
                let hold = Hold {
                    turn,
                    lock: lock.clone(),
                    mode,
                    asked,
                    made: made.get(&(turn, id)).copied(),
                    sequence,
                    fence,
                    slot,
                    valid: None,
                    deadline: None,
                    least_left: None,
                    lost: None,
                    releasing: None,
                    admitted: Vec::new(),
                };
                holds.insert(turn, hold);
            }
            step => holds.get_mut(&turn).into_iter().for_each(|hold| hold.note(at, step)),
        }
    }
    let mut holds: Vec<_> = holds.into_values().collect();
    holds.sort_by(|a, b| a.start().total_cmp(&b.start()));
    holds
}
