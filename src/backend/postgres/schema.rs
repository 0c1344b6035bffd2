//! The schema that holds a store, and how modes are spelled in it.

use std::fmt;

use crate::model::ticket::{Entry, MAX_SLOTS, Mode};

pub(super) const VERSION: i64 = 2;
pub(crate) const CREATE: &str = include_str!("sql/create.sql");
pub(crate) const UPGRADE: &str = include_str!("sql/upgrade.sql");
const IS_UPGRADED: &str =
    "EXISTS (SELECT FROM pg_proc WHERE oid = to_regproc('@schema@.enter') AND prosrc LIKE '%-- Version 2.%')";
/// Of a row of `records`: whether it is an era's note. In the order of bytes, `0` follows the slash.
const IS_NOTE: &str = "name > '//era/' AND name < '//era0'";
/// The numbers of the tickets that have expired on a copy, where they are kept until the wait starts. Those behind
/// them count too, or a waiter would seem to hold, but for reservations.
const HIDDEN: &str = "SELECT number FROM (SELECT number, session, \
        bool_or(expires < now() AND expires > '-infinity') OVER (PARTITION BY name ORDER BY number) AS is_hidden \
        FROM @schema@.tickets JOIN @schema@.sessions ON id = session) queued \
    WHERE is_hidden AND session <> 1 AND EXISTS (SELECT FROM @schema@.sessions WHERE id < 0 AND expires = 'infinity')";
const ROUTINES: [&str; 3] =
    [include_str!("sql/eras.sql"), include_str!("sql/tickets.sql"), include_str!("sql/requests.sql")];

/// A name that needs no escaping, in an identifier or in a string. It displays in double quotes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema(String);

impl Schema {
    pub(super) fn parse(name: &str) -> Result<Self, String> {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        // The server would cut a longer name short, and two addresses would then share their locks.
        if !(1..=63).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err("a schema is 1 to 63 of a-z, 0-9, _ and -".into());
        }
        if name == "public" || name == "information_schema" || name.starts_with("pg_") {
            return Err(format!(
                "fairlock needs a schema of its own, not {name}; remove the option lock_schema"
            ));
        }
        Ok(Self(name.into()))
    }

    /// Fills in a script, which must run in one transaction. `begin` comes before its first statement.
    pub(crate) fn script(&self, script: &str, begin: &str) -> String {
        let whole = script.replace("@begin@", begin).replace("@routines@", &ROUTINES.join("\n"));
        self.fill(&whole.replace("@is_note@", IS_NOTE))
    }

    /// The command that prints its SQL.
    pub(super) fn command(&self) -> String {
        match &*self.0 {
            "fairlock" => "fairlock schema".into(),
            name => format!("fairlock schema --url 'postgres://?lock_schema={name}'"),
        }
    }

    pub(super) fn fill(&self, sql: &str) -> String {
        let whole = sql.replace("@is_upgraded@", IS_UPGRADED).replace("@hidden@", HIDDEN);
        whole.replace("@schema@", &self.to_string())
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

pub(super) fn spell(mode: Mode) -> String {
    match mode {
        Mode::Exclusive => "exclusive".into(),
        Mode::Shared => "shared".into(),
        Mode::Slots(count) => format!("slots-{count}"),
        Mode::Pool => "pool".into(),
    }
}

pub(super) fn entry(number: i64, mode: &str) -> Entry {
    let mode = match (mode, mode.strip_prefix("slots-").and_then(|count| count.parse().ok())) {
        ("shared", _) => Mode::Shared,
        ("pool", _) => Mode::Pool,
        (_, Some(count @ 1..=MAX_SLOTS)) => Mode::Slots(count),
        _ => Mode::Exclusive,
    };
    Entry { id: format!("ticket-{number}").into(), sequence: number.cast_unsigned(), mode, share: None }
}

pub(super) fn number(ticket: &Entry) -> i64 {
    ticket.sequence.cast_signed()
}
