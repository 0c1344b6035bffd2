//! The promises, held against a history. No delay of any process can make a sound lock fail these.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Entry, Event, Mode, SLOTS, Seconds, Step};
use super::holds::{self, Hold};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    TwoHolders,
    SharedSlot,
    BadSlot,
    /// The lock passed on while an unreleased guard still counted on its lease.
    LateDeadline,
    ValidAfterLoss,
    Overtaking,
    FenceFell,
    StaleWrite,
    Stuck,
    TicketLeft,
    Failure,
}

pub type Violations = Vec<(Flaw, String)>;

pub fn violations(history: &[Entry]) -> Violations {
    let holds = holds::gather(history);
    let mut found = Violations::new();
    let locks: BTreeSet<_> = history.iter().filter_map(asked_lock).collect();
    for lock in locks {
        let holds: Vec<_> = holds.iter().filter(|hold| hold.lock == lock).collect();
        for (index, later) in holds.iter().enumerate() {
            found.extend(alone(later).map(|flaw| (flaw, format!("{later:?}"))));
            for earlier in holds[..index].iter().filter(|earlier| earlier.conflicts_with(later)) {
                in_pair(earlier, later, |flaw| found.push((flaw, format!("{earlier:?}\n then {later:?}"))));
            }
        }
        stale_writes(&holds, &mut found);
        progress(lock, &holds, history, &mut found);
    }
    for entry in history {
        if let Event::Step(_, Step::Failed { .. }) = entry.event {
            found.push((Flaw::Failure, format!("{entry:?}")));
        }
    }
    found
}

fn asked_lock(entry: &Entry) -> Option<&str> {
    match &entry.event {
        Event::Step(_, Step::Asked { lock, .. }) => Some(lock),
        _ => None,
    }
}

fn alone(hold: &Hold) -> Option<Flaw> {
    if hold.slot.is_some() != (hold.mode == Mode::Slot) || hold.slot >= Some(SLOTS) {
        return Some(Flaw::BadSlot);
    }
    (hold.valid?.1 > hold.lost?).then_some(Flaw::ValidAfterLoss)
}

/// The two conflict, and `earlier` started first.
fn in_pair(earlier: &Hold, later: &Hold, mut report: impl FnMut(Flaw)) {
    let (Some((first, last)), Some((start, _))) = (earlier.valid, later.valid) else { return };
    let same_slot = earlier.slot.is_some() && earlier.slot == later.slot;
    if start <= last {
        report(if same_slot { Flaw::SharedSlot } else { Flaw::TwoHolders });
    } else if earlier.deadline.is_some_and(|deadline| start < deadline)
        && earlier.releasing.is_none_or(|releasing| start < releasing)
    {
        report(Flaw::LateDeadline);
    }
    // Numbers start again when a queue empties, so they compare only between tickets that stood together.
    let outnumbered = |made| made < first && later.sequence < earlier.sequence;
    if later.made.is_some_and(|made| made < earlier.asked || outnumbered(made)) {
        report(Flaw::Overtaking);
    }
    if (later.is_exclusive() || same_slot) && later.fence <= earlier.fence {
        report(Flaw::FenceFell);
    }
}

/// Each slot has a gate of its own.
fn stale_writes(holds: &[&Hold], found: &mut Violations) {
    let mut writes: Vec<_> =
        holds.iter().flat_map(|hold| hold.admitted.iter().map(move |&at| (at, hold))).collect();
    writes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut marks = BTreeMap::new();
    for (at, hold) in writes {
        let mark = marks.entry(hold.slot).or_insert(hold.fence);
        if hold.fence < *mark {
            found.push((Flaw::StaleWrite, format!("at {at}, below the mark {mark}: {hold:?}")));
        }
        *mark = hold.fence.max(*mark);
    }
}

/// Between each heal and the next fault the lock is granted, and in the end its queue is seen empty.
fn progress(lock: &str, holds: &[&Hold], history: &[Entry], found: &mut Violations) {
    let mut seen_empty = false;
    for (index, entry) in history.iter().enumerate() {
        match &entry.event {
            Event::Healed => {
                let next = history[index..].iter().find(|next| matches!(next.event, Event::Fault { .. }));
                let calm = entry.at..next.map_or(Seconds::INFINITY, |next| next.at);
                if !holds.iter().any(|hold| calm.contains(&hold.start())) {
                    found.push((Flaw::Stuck, format!("no grant of {lock} in {calm:?}")));
                }
            }
            Event::Left { lock: name, tickets } if name == lock => seen_empty = tickets.is_empty(),
            _ => {}
        }
    }
    if !seen_empty {
        found.push((Flaw::TicketLeft, format!("the queue of {lock} was not seen empty at the end")));
    }
}
