//! The queue rule: tickets in, "granted" or "wait on these" out. Pure, and the same on every back end.

use super::ticket::{Entry, Mode, Until};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    Granted,
    /// Granted once this slot is recorded in the ticket.
    Claim(u32),
    /// Look again when any of these tickets is as stated.
    Wait(&'a [Entry], Until),
    /// This earlier ticket has another slot count.
    Mismatch(&'a Entry),
}

/// What a ticket of `mode` may do, given every ticket ahead of it.
pub(crate) fn decide(ahead: &[Entry], mode: Mode) -> Verdict<'_> {
    if let Mode::Slots(limit) = mode {
        return decide_slot(ahead, limit);
    }
    // Waiting on the last conflict makes a run of readers share one writer, and so enter together.
    match ahead.iter().rposition(|entry| entry.mode.conflicts_with(mode)) {
        Some(last) => Verdict::Wait(&ahead[last..=last], Until::Gone),
        None => Verdict::Granted,
    }
}

/// Slots are claimed strictly in queue order, so no later ticket has one, and two tickets never choose
/// from the same free set.
fn decide_slot(ahead: &[Entry], limit: u32) -> Verdict<'_> {
    // The first slot ticket sets the count. Any other that disagrees with it is about to fail and leave.
    if let Some(first) = ahead.iter().find(|entry| matches!(entry.mode, Mode::Slots(_)))
        && first.mode != Mode::Slots(limit)
    {
        return Verdict::Mismatch(first);
    }
    let claim = |entry: &Entry| entry.slot.filter(|&slot| entry.mode == Mode::Slots(limit) && slot < limit);
    if let Some(last) = ahead.iter().rposition(|entry| claim(entry).is_none()) {
        let until = if matches!(ahead[last].mode, Mode::Slots(_)) { Until::Claimed } else { Until::Gone };
        return Verdict::Wait(&ahead[last..=last], until);
    }
    let mut taken = vec![false; limit as usize];
    for slot in ahead.iter().filter_map(claim) {
        taken[slot as usize] = true;
    }
    match taken.iter().position(|taken| !taken) {
        Some(free) if ahead.len() < taken.len() => Verdict::Claim(free as u32),
        // Only the first waiter gets here, so only it watches all the holders.
        _ => Verdict::Wait(ahead, Until::Gone),
    }
}

/// Whether the verdict is the same whatever comes before `last`, the last few tickets ahead.
pub(crate) fn is_settled_by(last: &[Entry], mode: Mode) -> bool {
    !matches!(mode, Mode::Slots(_)) && last.iter().any(|entry| entry.mode.conflicts_with(mode))
}

/// Whether the verdict depends on the slots that the tickets ahead have claimed. Behind a conflict or a
/// longer queue it does not: the ticket just ahead cannot have claimed yet.
pub(crate) fn needs_claims(ahead: &[Entry], mode: Mode) -> bool {
    matches!(mode, Mode::Slots(limit) if (1..=limit as usize).contains(&ahead.len()))
        && ahead.iter().all(|entry| entry.mode == mode)
}

/// Whether there is a slot for this ticket as soon as those ahead have claimed theirs.
pub(crate) fn has_room(ahead: &[Entry], mode: Mode) -> bool {
    needs_claims(ahead, mode) && mode != Mode::Slots(ahead.len() as u32)
}

/// How many tickets at the front of a queue hold the lock.
pub(crate) fn holders(queue: &[Entry]) -> usize {
    let Some(first) = queue.first() else { return 0 };
    let most = match first.mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::MAX,
        Mode::Slots(limit) => limit as usize,
    };
    let together = queue.iter().take(most).take_while(|entry| entry.mode == first.mode);
    // Curator's downgrade gives a reader the number of the writer that it becomes.
    let twins = queue.iter().take_while(|entry| entry.sequence == first.sequence);
    together.count().max(twins.count())
}

#[cfg(test)]
mod tests;
