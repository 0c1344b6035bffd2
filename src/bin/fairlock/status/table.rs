//! The table of `fairlock status`: a line for each ticket, with the label, the widest, last.

use comfy_table::{CellAlignment, Table, presets};
use fairlock::Mode;

use super::Lock;
use crate::aside::Listed;
use crate::{duration, text};

const HEADER: [&str; 8] = ["TICKET", "STATE", "MODE", "AGE", "HOST", "PID", "USER", "LABEL"];
const NUMERIC: [&str; 3] = ["TICKET", "AGE", "PID"];
const WIDEST_CELL: usize = 120;

pub(super) fn render(address: &str, locks: &[Lock]) -> String {
    let address = text::escape(address);
    if locks.is_empty() {
        return format!("No lock is in use at {address}\n");
    }
    let sections: Vec<_> = locks.iter().map(section).collect();
    format!("Locks at {address}\n\n{}", sections.join("\n"))
}

fn section(Lock { name, tickets }: &Lock) -> String {
    let name = text::escape(name);
    if tickets.is_empty() {
        return format!("{name}: free\n");
    }
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(HEADER).add_rows(tickets.iter().map(row));
    for (column, title) in table.column_iter_mut().zip(HEADER) {
        column.set_padding((2, 0));
        if NUMERIC.contains(&title) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let holding = tickets.iter().filter(|ticket| ticket.is_holding()).count();
    format!("{name}: {holding} holding, {} waiting\n{}\n", tickets.len() - holding, table.trim_fmt())
}

fn row(listed: &Listed) -> [String; 8] {
    let ticket = &listed.info;
    let cell =
        |text: Option<&str>| text.map_or("-".into(), |text| text::fit(&text::escape(text), WIDEST_CELL));
    let state = if listed.is_aside {
        "waiting, aside"
    } else if ticket.is_holding() {
        "holding"
    } else {
        "waiting"
    };
    let mode = match (ticket.mode(), ticket.slot()) {
        _ if listed.is_aside => "-".into(),
        (Mode::Slots(limit), Some(slot)) => format!("slot {slot} of {limit}"),
        (Mode::Slots(limit), None) => format!("slot ? of {limit}"),
        (Mode::Shared, _) => "shared".into(),
        _ => "exclusive".into(),
    };
    let age = ticket.since().map(|since| duration::brief(since.elapsed().unwrap_or_default()));
    [
        ticket.sequence().to_string(),
        if ticket.is_revoked() { format!("{state}, revoked") } else { state.into() },
        mode,
        cell(age.as_deref()),
        cell(ticket.host()),
        cell(ticket.pid().map(|pid| pid.to_string()).as_deref()),
        cell(ticket.user()),
        cell(ticket.label()),
    ]
}
