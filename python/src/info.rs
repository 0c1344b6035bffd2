//! The fields of the data classes in `_queues.py`, as dictionaries.

use std::time::SystemTime;

use fairlock::{Mode, TicketInfo};
use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub struct Ticket {
    id: String,
    holding: bool,
    revoked: bool,
    mode: &'static str,
    fence: Option<u64>,
    members: Vec<String>,
    host: Option<String>,
    pid: Option<u32>,
    user: Option<String>,
    label: Option<String>,
    since: Option<SystemTime>,
    held_since: Option<SystemTime>,
}

impl Ticket {
    pub fn of(ticket: &TicketInfo) -> Self {
        Self {
            id: ticket.id().into(),
            holding: ticket.is_holding(),
            revoked: ticket.is_revoked(),
            mode: match ticket.mode() {
                Mode::Shared => "shared",
                Mode::Slots(_) | Mode::Pool => "slot",
                _ => "exclusive",
            },
            fence: ticket.fence(),
            members: ticket.members(),
            host: ticket.host().map(String::from),
            pid: ticket.pid(),
            user: ticket.user().map(String::from),
            label: ticket.label().map(String::from),
            since: ticket.since(),
            held_since: ticket.held_since(),
        }
    }

    pub fn all(queue: Vec<TicketInfo>) -> Vec<Self> {
        queue.iter().map(Self::of).collect()
    }
}

#[derive(IntoPyObject)]
pub struct RecordedHold {
    fence: u64,
    host: String,
    pid: u32,
    user: String,
    label: Option<String>,
    key: Option<String>,
    began: SystemTime,
    ended: Option<SystemTime>,
    outcome: &'static str,
    exit_code: Option<i32>,
}

impl RecordedHold {
    pub fn of(hold: &fairlock::RecordedHold) -> Self {
        Self {
            fence: hold.fence(),
            host: hold.host().into(),
            pid: hold.pid(),
            user: hold.user().into(),
            label: hold.label().map(String::from),
            key: hold.key().map(String::from),
            began: hold.began(),
            ended: hold.ended(),
            outcome: hold.outcome().as_str(),
            exit_code: hold.exit_code(),
        }
    }
}
