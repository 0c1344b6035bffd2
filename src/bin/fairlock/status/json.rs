//! The JSON of `fairlock status`. Scripts depend on it: fields may be added, never changed or removed.

use fairlock::Mode;
use serde::Serialize;

use super::Lock;
use crate::aside::Listed;
use crate::text;

#[derive(Serialize)]
struct Status<'a> {
    url: &'a str,
    locks: Vec<Queue<'a>>,
}

#[derive(Serialize)]
struct Queue<'a> {
    name: &'a str,
    tickets: Vec<Ticket<'a>>,
}

#[derive(Serialize)]
struct Ticket<'a> {
    id: &'a str,
    state: &'a str,
    mode: &'a str,
    slot: Option<u32>,
    fence: Option<u64>,
    host: Option<&'a str>,
    pid: Option<u32>,
    user: Option<&'a str>,
    label: Option<&'a str>,
    since: Option<String>,
    /// Only on a waiter that has stepped aside.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    aside: bool,
}

pub(super) fn render(url: &str, locks: &[Lock]) -> String {
    let locks = locks
        .iter()
        .map(|lock| Queue { name: &lock.name, tickets: lock.tickets.iter().map(ticket).collect() });
    let json = serde_json::to_string(&Status { url, locks: locks.collect() }).unwrap_or_default();
    // JSON may leave these bare, but it is read on terminals too. They occur only inside strings.
    let escape =
        |c: char| if text::is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    json.chars().map(escape).collect::<String>() + "\n"
}

fn ticket(listed: &Listed) -> Ticket<'_> {
    let (info, aside) = (&listed.info, listed.is_aside);
    Ticket {
        id: info.id(),
        state: if listed.is_holding() { "holding" } else { "waiting" },
        mode: match info.mode() {
            Mode::Shared => "shared",
            Mode::Slots(_) => "slot",
            _ => "exclusive",
        },
        slot: info.slot(),
        fence: info.fence().filter(|_| !aside),
        host: info.host(),
        pid: info.pid(),
        user: info.user(),
        label: info.label(),
        since: info.since().map(|since| humantime::format_rfc3339_millis(since).to_string()),
        aside,
    }
}
