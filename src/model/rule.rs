//! The queue rule: tickets in, "granted" or "wait on these" out. Pure, and the same on every back end.

use std::borrow::Cow;

use super::pool::List;
use super::ticket::{Entry, Mode, Until};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    Granted,
    /// Granted once these places of its list are recorded in the ticket.
    Claim(Vec<u32>),
    /// Look again when any of these tickets is as stated.
    Wait(Cow<'a, [Entry]>, Until),
    /// This earlier ticket has another slot count.
    Mismatch(&'a Entry),
}

/// What `own` may do, given every ticket ahead of it.
pub(crate) fn decide<'a>(ahead: &'a [Entry], own: &Entry) -> Verdict<'a> {
    if let Some(list) = own.list() {
        return decide_claim(ahead, &list, own.share.as_ref().map_or(1, |share| share.take));
    }
    // Waiting on the last conflict makes a run of readers share one writer, and so enter together.
    match ahead.iter().rposition(|entry| entry.mode.conflicts_with(own.mode)) {
        Some(last) => Verdict::Wait(ahead[last..=last].into(), Until::Gone),
        None => Verdict::Granted,
    }
}

/// Tickets whose lists overlap claim strictly in queue order. So no later ticket has a member of our list,
/// and no earlier one can still choose one.
fn decide_claim<'a>(ahead: &'a [Entry], list: &List, take: u32) -> Verdict<'a> {
    // The first ticket with a count sets it. Any other that disagrees with it is about to fail and leave.
    let may_have_count =
        |entry: &&Entry| entry.mode.claims() && !matches!(entry.list(), Some(List::Named(_)));
    if let Some(first) = ahead.iter().find(may_have_count)
        && first.list().is_some_and(|theirs| disagree(&theirs, list))
    {
        return Verdict::Mismatch(first);
    }
    if let Some(last) = ahead.iter().rposition(|entry| comes_first(entry, list)) {
        let until = if ahead[last].mode.claims() { Until::Claimed } else { Until::Gone };
        return Verdict::Wait(ahead[last..=last].into(), until);
    }
    let (mut taken, mut claims, mut rivals) = (vec![false; list.len() as usize], 0, Vec::new());
    for (entry, theirs) in ahead.iter().filter_map(|entry| Some((entry, entry.list()?))) {
        let before = claims;
        for place in entry.claim().into_iter().flatten().filter_map(|&place| list.place_of(&theirs, place)) {
            taken[place as usize] = true;
            claims += 1;
        }
        rivals.extend((claims > before).then_some(entry));
    }
    if claims + take <= list.len() {
        return Verdict::Claim((0..).filter(|&place| !taken[place as usize]).take(take as usize).collect());
    }
    // Only the first waiter for these members gets here, so only it watches their holders.
    Verdict::Wait(rivals.into_iter().cloned().collect(), Until::Gone)
}

fn disagree(one: &List, other: &List) -> bool {
    one.count().zip(other.count()).is_some_and(|(one, other)| one != other)
}

/// Whether an earlier ticket must claim or leave before one with this list may claim.
fn comes_first(entry: &Entry, list: &List) -> bool {
    entry
        .list()
        .is_none_or(|theirs| disagree(&theirs, list) || entry.claim().is_none() && theirs.overlaps(list))
}

/// Whether the verdict is the same whatever comes before `last`, the last few tickets ahead.
pub(crate) fn is_settled_by(last: &[Entry], mode: Mode) -> bool {
    !mode.claims() && last.iter().any(|entry| entry.mode.conflicts_with(mode))
}

/// Whether the verdict depends on the data of the tickets ahead. Among slot tickets alone it does not behind a
/// conflict or a longer queue: the ticket just ahead cannot have claimed yet.
pub(crate) fn needs_claims(ahead: &[Entry], mode: Mode) -> bool {
    match mode {
        Mode::Slots(count) if !has_pool(ahead) => {
            (1..=count as usize).contains(&ahead.len()) && ahead.iter().all(|entry| entry.mode == mode)
        }
        _ => mode.claims() && !ahead.is_empty(),
    }
}

pub(crate) fn has_pool(queue: &[Entry]) -> bool {
    queue.iter().any(|entry| entry.mode == Mode::Pool)
}

/// Whether `own` can claim as soon as those ahead have, with nobody leaving.
pub(crate) fn has_room(ahead: &[Entry], own: &Entry) -> bool {
    let Some(list) = own.list().filter(|_| needs_claims(ahead, own.mode)) else { return false };
    let mut queue = ahead.to_vec();
    for (position, entry) in ahead.iter().enumerate().filter(|(_, entry)| entry.claim().is_none()) {
        match decide(&queue[..position], entry) {
            Verdict::Claim(places) => queue[position] = entry.with_claim(places),
            _ if comes_first(entry, &list) => return false,
            _ => {}
        }
    }
    matches!(decide(&queue, own), Verdict::Claim(_))
}

/// Whether each ticket of a queue holds the lock. In a pool they need not be the first.
pub(crate) fn holding(queue: &[Entry]) -> Vec<bool> {
    let Some(first) = queue.first() else { return Vec::new() };
    let sharing = queue.iter().take_while(|entry| entry.mode.claims()).count();
    if has_pool(&queue[..sharing]) {
        return queue.iter().enumerate().map(|(at, entry)| at == 0 || entry.claim().is_some()).collect();
    }
    let most = match first.mode {
        Mode::Shared => usize::MAX,
        Mode::Slots(limit) => limit as usize,
        _ => 1,
    };
    let together = queue.iter().take(most).take_while(|entry| entry.mode == first.mode);
    // Curator's downgrade gives a reader the number of the writer that it becomes.
    let twins = queue.iter().take_while(|entry| entry.sequence == first.sequence);
    let holders = together.count().max(twins.count());
    (0..queue.len()).map(|position| position < holders).collect()
}

#[cfg(test)]
mod tests;
