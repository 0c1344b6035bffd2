//! The figures of a run. Tests assert on them too: a history in which nothing happened breaks no promise.

use std::collections::BTreeMap;
use std::fmt;

use super::history::{Entry, Event, Fault, Seconds, Step};
use super::holds::{self, Hold};

#[derive(Debug, Default)]
pub struct Summary {
    pub grants: usize,
    pub faults: BTreeMap<Fault, usize>,
    pub losses: usize,
    pub regained: usize,
    /// Waiters that lost their place with their session.
    pub rejoins: usize,
    pub admitted: usize,
    pub refused: usize,
    /// For each lock that passed on unreleased, how long before that `lost()` fired in a running process.
    pub lost_margins: Vec<Seconds>,
    /// Likewise from the lease deadline, which stopped and killed holders have too.
    pub deadline_margins: Vec<Seconds>,
    pub least_left: Option<Seconds>,
}

impl Summary {
    pub fn of(history: &[Entry]) -> Summary {
        let holds = holds::gather(history);
        let mut summary = Summary { grants: holds.len(), ..Summary::default() };
        for entry in history {
            match entry.event {
                Event::Fault { kind, .. } => *summary.faults.entry(kind).or_default() += 1,
                Event::Step(_, Step::Released { unbroken: false }) => summary.losses += 1,
                Event::Step(_, Step::Regained) => summary.regained += 1,
                Event::Step(_, Step::Admitted) => summary.admitted += 1,
                Event::Step(_, Step::Refused) => summary.refused += 1,
                _ => {}
            }
        }
        summary.rejoins = holds.iter().filter(|hold| hold.made.is_none()).count();
        summary.least_left = holds.iter().filter_map(|hold| hold.least_left).reduce(Seconds::min);
        for hold in &holds {
            let Some(passed_on) = hold.passed_on(&holds) else { continue };
            summary.deadline_margins.extend(hold.deadline.map(|deadline| passed_on - deadline));
            let lost = hold.lost.filter(|&lost| !was_stopped(hold, lost, history));
            summary.lost_margins.extend(lost.map(|lost| passed_on - lost));
        }
        summary
    }
}

fn was_stopped(hold: &Hold, until: Seconds, history: &[Entry]) -> bool {
    let stop = Event::Fault { kind: Fault::ClientStopped, victim: hold.turn.contender };
    history.iter().any(|entry| (hold.asked..until).contains(&entry.at) && entry.event == stop)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  grants: {}; holds lost: {}; places lost: {}", self.grants, self.losses, self.rejoins)?;
        writeln!(f, "  holds regained after a loss: {}", self.regained)?;
        writeln!(f, "  faults: {:?}", self.faults)?;
        writeln!(f, "  writes admitted: {}; refused as stale: {}", self.admitted, self.refused)?;
        for (from, margins) in [("lost()", &self.lost_margins), ("the deadline", &self.deadline_margins)] {
            if let Some(least) = margins.iter().copied().reduce(Seconds::min) {
                let count = margins.len();
                writeln!(f, "  least margin from {from} to the successor's grant: {least:.3} s of {count}")?;
            }
        }
        self.least_left.map_or(Ok(()), |left| writeln!(f, "  least lease left to a holder: {left:.3} s"))
    }
}
