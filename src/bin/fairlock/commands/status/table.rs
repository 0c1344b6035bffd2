//! The table of `fairlock status`: a line for each ticket, with the label, the widest, last.

use std::time::SystemTime;

use fairlock::{Mode, TicketInfo};

use super::lock::Lock;
use crate::aside::Listed;
use crate::output::{Colour, Page};
use crate::{duration, text};

const HEADER: [&str; 11] =
    ["TICKET", "STATE", "POS", "MODE", "AGE", "HELD", "DEADLINE", "HOST", "PID", "USER", "LABEL"];
const NUMERIC: [&str; 6] = ["TICKET", "POS", "AGE", "HELD", "DEADLINE", "PID"];

pub(super) fn render(address: &str, name: Option<&str>, locks: &[Lock]) -> Page {
    let (mut page, address) = (Page::default(), text::escape(address));
    let heading = match name {
        _ if !locks.is_empty() => "Locks".into(),
        Some(name) => format!("No lock under {} is in use", text::escape(name)),
        None => "No lock is in use".into(),
    };
    page.line(Colour::Plain, format!("{heading} at {address}"));
    for lock in locks {
        let (name, holding) = (text::escape(&lock.name), lock.holders().count());
        page.line(Colour::Plain, "");
        let summary = match lock.tickets.len() {
            waiting if lock.queue.is_some() && cfg!(portable) => format!("{waiting} waiting for the file"),
            waiting if lock.queue.is_some() => {
                format!("{waiting} waiting for the file, whose holders lslocks shows")
            }
            0 => "free".into(),
            all => format!("{holding} holding, {} waiting", all - holding),
        };
        page.line(Colour::Bold, format!("{name}: {summary}"));
        if !lock.tickets.is_empty() {
            page.table(&HEADER, &NUMERIC, lock.placed().map(row).collect());
        }
        for remark in lock.tickets.iter().filter_map(|ticket| remark(&lock.name, &ticket.info)) {
            page.line(Colour::Plain, format!("  {}", text::escape(&remark)));
        }
    }
    page
}

/// What has no room in a ticket's row.
fn remark(name: &str, ticket: &TicketInfo) -> Option<String> {
    let number = ticket.sequence();
    if ticket.is_reserved() {
        return Some(format!("{number} is a reservation; {}", text::lifting(name, ticket.id())));
    }
    ticket.revocation().map(|why| format!("{number} was revoked {why}"))
}

fn until(deadline: SystemTime) -> String {
    match deadline.elapsed() {
        Ok(over) => format!("{} ago", duration::brief(over)),
        Err(early) => format!("in {}", duration::brief(early.duration())),
    }
}

fn row((listed, position): (&Listed, Option<usize>)) -> (Colour, Vec<Option<String>>) {
    let ticket = &listed.info;
    let (colour, state) = if listed.is_aside {
        (Colour::Plain, "waiting, aside")
    } else if ticket.is_reserved() {
        (Colour::Red, "reserved")
    } else if position.is_none() {
        (Colour::Green, "holding")
    } else {
        (Colour::Plain, "waiting")
    };
    let members = Some(ticket.members().join(",")).filter(|members| !members.is_empty());
    let mode = match (ticket.mode(), ticket.takes(), members) {
        (Mode::Slots(count), _, slot) => format!("slot {} of {count}", slot.as_deref().unwrap_or("?")),
        (Mode::Pool, _, Some(members)) => format!("pool {members}"),
        (Mode::Pool, Some((take, count)), _) => format!("pool, {take} of {count}"),
        (Mode::Pool, ..) => "pool".into(),
        (Mode::Shared, ..) => "shared".into(),
        _ => "exclusive".into(),
    };
    let mode = ticket.rank().map_or(mode.clone(), |rank| format!("{mode}, rank {rank}"));
    let ago = |time: SystemTime| duration::brief(time.elapsed().unwrap_or_default());
    let cells = vec![
        Some(ticket.sequence().to_string()),
        Some(if ticket.is_revoked() { format!("{state}, revoked") } else { state.into() }),
        position.map(|position| position.to_string()),
        Some(mode).filter(|_| !listed.is_aside),
        ticket.since().map(ago),
        ticket.held_since().filter(|_| !listed.is_aside && position.is_none()).map(ago),
        ticket.deadline().filter(|_| !listed.is_aside).map(until),
        ticket.host().map(String::from),
        ticket.pid().filter(|_| !ticket.is_reserved()).map(|pid| pid.to_string()),
        ticket.user().map(String::from),
        ticket.label().map(String::from),
    ];
    (if ticket.is_revoked() { Colour::Red } else { colour }, cells)
}
