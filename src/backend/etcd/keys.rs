//! The stored layout, which docs/internals/format.md describes.
//!
//! Every key directly under `PREFIX NAME /` is a ticket, whoever wrote it. Keys are used again, so a ticket
//! is a key together with its create revision. A session's other keys lie under the name `.`, which no lock
//! can have.

use std::fmt::Write;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::proto::{KeyValue, Range};
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::ticket::{Entry, MAX_SLOTS, Mode};

/// How the keys of our tickets begin, and no others.
const OURS: &str = "fairlock-";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

#[derive(Clone)]
pub(super) struct Layout {
    pub(super) prefix: String,
}

/// The keys of one lock.
pub(super) struct Queue(String);

impl Layout {
    pub(super) fn queue(&self, name: &Name) -> Queue {
        Queue(format!("{}{name}/", self.prefix))
    }

    /// The lock that `key` is a ticket of.
    pub(super) fn name(&self, key: &[u8]) -> Option<Name> {
        let path = key.strip_prefix(self.prefix.as_bytes())?;
        let text = str::from_utf8(&path[..path.iter().rposition(|&byte| byte == b'/')?]).ok()?;
        Name::check(text).ok().filter(|name| name.as_str() == text)
    }

    /// Holds the create revision of the ticket that a session last released from the front of a queue.
    pub(super) fn receipt(&self, lease: i64) -> Bytes {
        format!("{}./released/{lease:016x}", self.prefix).into()
    }

    pub(super) fn record(&self, name: &Name, part: Part) -> Bytes {
        match part.label() {
            None => format!("{}{name}", self.records()).into(),
            Some(label) => format!("{}{label}", self.parts(name)).into(),
        }
    }

    /// How the keys of the records begin. A name follows.
    pub(super) fn records(&self) -> String {
        format!("{}./record/", self.prefix)
    }

    /// How the keys of a record's other parts begin. No name has two slashes in a row.
    pub(super) fn parts(&self, name: &Name) -> String {
        format!("{}./parts/{name}//", self.prefix)
    }

    /// The keys of every lock, or of those within `top`.
    pub(super) fn everything(&self, top: Option<&Name>) -> Vec<Range> {
        match top {
            Some(top) => vec![self.queue(top).range()],
            None => Range::under(&self.prefix).without(&format!("{}./", self.prefix)).into(),
        }
    }

    /// A write to this key voids every put of a ticket that the session has under way.
    pub(super) fn barrier(&self, lease: i64) -> Bytes {
        format!("{}./barrier/{lease:016x}", self.prefix).into()
    }
}

impl Queue {
    /// It also covers the keys of nested locks.
    pub(super) fn range(&self) -> Range {
        Range::under(&self.0)
    }

    /// All of [`range`](Self::range) but the keys of our tickets.
    pub(super) fn foreign(&self) -> [Range; 2] {
        self.range().without(&format!("{}{OURS}", self.0))
    }

    /// Beside the queue's keys, where no lock has a ticket. It is the same for every prefix and name that
    /// add up to this queue.
    pub(super) fn tail(&self) -> Bytes {
        format!("{}././last", &self.0[..self.0.len() - 1]).into()
    }

    pub(super) fn new_key(&self, lease: i64, number: u64, mode: Mode) -> Bytes {
        let stem = format!("{}{OURS}{lease:016x}", self.0);
        match mode {
            Mode::Exclusive => format!("{stem}-{number}-lock"),
            Mode::Shared => format!("{stem}-{number}-read"),
            Mode::Slots(limit) => format!("{stem}-{number}-slots{limit}"),
            // The leading zero marks a pool ticket.
            Mode::Pool => format!("{stem}-0{number}-lock"),
        }
        .into()
    }

    pub(super) fn key(&self, ticket: &Entry) -> Bytes {
        self.0.bytes().chain(percent_decode_str(leaf(ticket))).collect()
    }

    /// The ticket that a key is, unless it belongs to another lock.
    pub(super) fn entry(&self, key: &[u8], created: i64) -> Option<Entry> {
        let leaf = key.strip_prefix(self.0.as_bytes()).filter(|leaf| !leaf.contains(&b'/'))?;
        let mut id = String::with_capacity(leaf.len() + 20);
        id.extend(percent_encode(leaf, ESCAPED));
        let mode = parse(&id).map_or(Mode::Exclusive, |(_, mode)| mode);
        let _ = write!(id, "@{created}");
        Some(Entry { id: id.into(), sequence: created.max(0).cast_unsigned(), mode, share: None })
    }

    /// The tickets among `found`, in the queue's order.
    pub(super) fn tickets(&self, mut found: Vec<KeyValue>) -> impl Iterator<Item = (Entry, Bytes)> {
        found.sort_by_key(|found| found.created);
        found.into_iter().filter_map(|found| Some((self.entry(&found.key, found.created)?, found.value)))
    }

    pub(super) fn entries(&self, found: Vec<KeyValue>) -> Vec<Entry> {
        self.tickets(found).map(|(entry, _)| entry).collect()
    }
}

pub(super) fn created(ticket: &Entry) -> i64 {
    ticket.sequence.cast_signed()
}

/// The lease of the session that made a ticket, if that was fairlock's.
pub(super) fn maker(ticket: &Entry) -> Option<i64> {
    parse(leaf(ticket)).map(|(lease, _)| lease)
}

fn leaf(ticket: &Entry) -> &str {
    ticket.id.rsplit_once('@').map_or(&ticket.id, |(leaf, _)| leaf)
}

fn parse(leaf: &str) -> Option<(i64, Mode)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (lease, rest) = leaf.strip_prefix(OURS)?.split_once('-')?;
    let (number, kind) = rest.split_once('-')?;
    if lease.len() != 16 || !lease.bytes().all(|byte| byte.is_ascii_hexdigit()) || !is_number(number) {
        return None;
    }
    let mode = match kind {
        "lock" if number.len() > 1 && number.starts_with('0') => Mode::Pool,
        "lock" => Mode::Exclusive,
        "read" => Mode::Shared,
        _ => {
            let limit = kind.strip_prefix("slots").filter(|limit| is_number(limit))?.parse().ok();
            Mode::Slots(limit.filter(|limit| (1..=MAX_SLOTS).contains(limit))?)
        }
    };
    Some((u64::from_str_radix(lease, 16).ok()?.cast_signed(), mode))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn queue() -> Queue {
        Layout { prefix: "/root/".into() }.queue(&Name::parse("a").unwrap())
    }

    proptest! {
        #[test]
        fn any_key_is_found_again_from_its_ticket(leaf: Vec<u8>, revision in 1..i64::MAX) {
            let key = [b"/root/a/", &leaf[..]].concat();
            match queue().entry(&key, revision) {
                Some(entry) => prop_assert_eq!((queue().key(&entry), created(&entry)), (key.into(), revision)),
                None => prop_assert!(leaf.contains(&b'/')),
            }
        }

        #[test]
        fn our_keys_tell_their_mode_and_lease(lease: i64, number: u64, limit in 1..=MAX_SLOTS) {
            for mode in [Mode::Exclusive, Mode::Shared, Mode::Slots(limit), Mode::Pool] {
                let entry = queue().entry(&queue().new_key(lease, number, mode), 7).unwrap();
                prop_assert_eq!((entry.mode, maker(&entry)), (mode, Some(lease)));
            }
        }
    }
}
