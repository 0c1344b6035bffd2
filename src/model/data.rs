//! What a ticket stores: one JSON object, described in docs/internals/format.md.
//!
//! Anyone can overwrite it, so exclusion never rests on it surviving. Fields that a later version adds are
//! ignored when read and kept when rewritten.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pool::{List, Share};
use super::revocation::Revocation;
use super::ticket::{Entry, Mode, Plea};
use crate::model::error::{Error, Result};

const VERSION: u32 = 1;
pub(crate) const MAX_LABEL_BYTES: usize = 4096;

/// What Curator writes over a ticket to ask its holder to leave.
const CURATOR_REVOCATION: &[u8] = b"__REVOKE__";

/// Who takes a client's tickets.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Owner {
    pub(crate) host: String,
    pub(crate) pid: u32,
    pub(crate) user: String,
}

/// Whatever could be read from a ticket's data.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Details {
    pub(crate) host: Option<String>,
    pub(crate) pid: Option<u32>,
    pub(crate) user: Option<String>,
    pub(crate) label: Option<String>,
    pub(crate) since: Option<SystemTime>,
    pub(crate) held_since: Option<SystemTime>,
    pub(crate) deadline: Option<SystemTime>,
    pub(crate) rank: Option<u64>,
    pub(crate) is_reserved: bool,
    pub(crate) revocation: Option<Revocation>,
}

/// How new a superseding request is. Those with a rank and those without leave each other alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Newness {
    pub(crate) rank: Option<u64>,
    /// That of its first ticket, which itself stores zero.
    pub(crate) fence: u64,
}

/// What a new ticket says beyond its owner.
#[derive(Default)]
pub(crate) struct Wish<'a> {
    pub(crate) label: Option<&'a str>,
    pub(crate) supersede: Option<Newness>,
    /// For a pool ticket.
    pub(crate) share: Option<&'a Share>,
}

/// What an owner adds to its ticket.
pub(crate) enum Note<'a> {
    Slot(u32),
    Members(&'a Share),
    Held { since: SystemTime, deadline: Option<SystemTime> },
}

impl<'a> Note<'a> {
    pub(crate) fn of_claim(entry: &'a Entry) -> Option<Self> {
        if entry.mode == Mode::Pool {
            entry.share.as_deref().map(Self::Members)
        } else {
            entry.slot().map(Self::Slot)
        }
    }
}

pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Dates end with the year 9999, as they do in RFC 3339.
pub(crate) fn time(millis: u64) -> Option<SystemTime> {
    (millis < 253_402_300_800_000).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
}

#[derive(Serialize)]
struct StoredShare {
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<String>,
    take: u32,
    claim: String,
}

impl StoredShare {
    fn of(share: &Share) -> Self {
        let slots = share.list.count();
        let pool = slots.is_none().then(|| share.list.members().join(","));
        Self { slots, pool, take: share.take, claim: share.bits() }
    }
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    match label.len() {
        ..=MAX_LABEL_BYTES => Ok(()),
        bytes => {
            Err(Error::invalid(format!("the label is {bytes} bytes long; shorten it to {MAX_LABEL_BYTES}")))
        }
    }
}

/// The data of a pool ticket ends with the digits of its claim and `"}`.
pub(crate) fn encode(mode: Mode, owner: &Owner, Wish { label, supersede, share }: Wish<'_>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Stored<'a> {
        fairlock: u32,
        mode: &'a str,
        #[serde(flatten)]
        owner: &'a Owner,
        #[serde(skip_serializing_if = "Option::is_none")]
        label: Option<&'a str>,
        since_ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        supersede: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rank: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rank_fence: Option<u64>,
        #[serde(flatten)]
        share: Option<StoredShare>,
    }
    let mode = match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared => "shared",
        Mode::Slots(_) => "slot",
        Mode::Pool => "pool",
    };
    let (since_ms, share) = (millis(SystemTime::now()), share.map(StoredShare::of));
    let (supersede, rank, rank_fence) = match supersede {
        Some(Newness { rank: None, fence }) => (Some(fence), None, None),
        Some(Newness { rank, fence }) => (None, rank, Some(fence)),
        None => (None, None, None),
    };
    let stored =
        Stored { fairlock: VERSION, mode, owner, label, since_ms, supersede, rank, rank_fence, share };
    serde_json::to_vec(&stored).unwrap_or_default()
}

fn fields(data: &[u8]) -> Option<Map<String, Value>> {
    serde_json::from_slice::<Map<_, _>>(data).ok().filter(|fields| fields.contains_key("fairlock"))
}

/// Of an outside write only a revocation is kept.
fn fields_in_place_of(data: &[u8]) -> Map<String, Value> {
    let new =
        || Map::from_iter([("fairlock".into(), VERSION.into()), ("revoked".into(), is_revoked(data).into())]);
    fields(data).unwrap_or_else(new)
}

fn small_number(fields: &Map<String, Value>, key: &str) -> Option<u32> {
    fields.get(key)?.as_u64()?.try_into().ok()
}

pub(crate) fn details(data: &[u8]) -> Details {
    let Some(fields) = fields(data) else { return foreign_details(data) };
    let text = |key: &str| fields.get(key).and_then(Value::as_str).map(String::from);
    let date = |key: &str| fields.get(key).and_then(Value::as_u64).and_then(time);
    let since = date("since_ms");
    Details {
        host: text("host"),
        pid: small_number(&fields, "pid"),
        user: text("user"),
        label: text("label"),
        since,
        held_since: date("held_ms").filter(|&held| Some(held) >= since),
        deadline: date("until_ms").filter(|&end| Some(end) >= since),
        rank: fields.get("rank").and_then(Value::as_u64),
        is_reserved: fields.get("reserved") == Some(&true.into()),
        revocation: Revocation::deserialize(&fields).ok(),
    }
}

/// Curator stores its host's address, and kazoo a text of the user's choice.
fn foreign_details(data: &[u8]) -> Details {
    let text = String::from_utf8_lossy(&data[..data.len().min(MAX_LABEL_BYTES)]).into_owned();
    if text.is_empty() || data == CURATOR_REVOCATION {
        Details::default()
    } else if text.parse::<std::net::IpAddr>().is_ok() {
        Details { host: Some(text), ..Details::default() }
    } else {
        Details { label: Some(text), ..Details::default() }
    }
}

/// What a ticket draws from and has claimed, as far as that can be read.
pub(crate) fn share(data: &[u8], mode: Mode) -> Option<Arc<Share>> {
    let fields = mode.claims().then(|| fields(data))??;
    if let Mode::Slots(count) = mode {
        return Share::of_slot(count, small_number(&fields, "slot")?);
    }
    let list = match fields.get("pool") {
        Some(members) => List::named(members.as_str()?.split(',')),
        None => List::slots(small_number(&fields, "slots")?),
    };
    let share = Share::new(list.ok()?, small_number(&fields, "take")?).ok()?;
    Some(share.with_bits(fields.get("claim")?.as_str()?).into())
}

pub(crate) fn has_claim(data: &[u8], mode: Mode) -> bool {
    share(data, mode).is_some_and(|share| share.claim.is_some())
}

/// `entry` with what its data says.
pub(crate) fn read_into(entry: Entry, data: &[u8]) -> Entry {
    Entry { share: share(data, entry.mode), ..entry }
}

/// Of the ticket with this data and this `fence`, if it is a superseding request's.
pub(crate) fn newness(data: &[u8], fence: u64) -> Option<Newness> {
    let fields = fields(data)?;
    let rank = fields.get("rank").and_then(Value::as_u64);
    let first = fields.get(if rank.is_some() { "rank_fence" } else { "supersede" })?.as_u64()?;
    Some(Newness { rank, fence: if first == 0 { fence } else { first } })
}

pub(crate) fn plea(data: &[u8]) -> Option<Plea> {
    let Some(fields) = fields(data) else { return (data == CURATOR_REVOCATION).then_some(Plea::Revoke) };
    match ["revoked", "released", "superseded"].map(|key| fields.get(key) == Some(&true.into())) {
        [true, true, _] => Some(Plea::Release),
        [true, ..] => Some(Plea::Revoke),
        [.., superseded] => superseded.then_some(Plea::GiveWay),
    }
}

pub(crate) fn is_revoked(data: &[u8]) -> bool {
    plea(data) > Some(Plea::GiveWay)
}

/// `data` with a plea, in the form that its owner understands. The first request to leave stands.
pub(crate) fn pleading(data: &[u8], plea: Plea, why: Option<&Revocation>) -> Vec<u8> {
    let keys: &[&str] = match plea {
        _ if is_revoked(data) => return data.into(),
        Plea::GiveWay => &["superseded"],
        Plea::Release => &["revoked", "released"],
        Plea::Revoke => &["revoked"],
    };
    let Some(mut fields) = fields(data) else {
        return if plea == Plea::GiveWay { data } else { CURATOR_REVOCATION }.into();
    };
    fields.extend(keys.iter().map(|&key| (key.into(), true.into())));
    if let Ok(Value::Object(why)) = serde_json::to_value(why) {
        fields.extend(why);
    }
    Value::Object(fields).to_string().into()
}

/// `data` as that of a reservation. A ticket that has been asked to leave cannot become one.
pub(crate) fn reserved(data: &[u8]) -> Option<Vec<u8>> {
    (fields(data).is_some() && !is_revoked(data)).then(|| marked_reserved(data))
}

/// For a ticket that is known to be a reservation, whatever has been written over its data.
pub(crate) fn marked_reserved(data: &[u8]) -> Vec<u8> {
    let mut fields = fields_in_place_of(data);
    fields.insert("reserved".into(), true.into());
    Value::Object(fields).to_string().into()
}

pub(crate) fn is_reserved(data: &[u8]) -> bool {
    details(data).is_reserved
}

/// `data` with a note. A claim replaces an outside write, but keeps a revocation.
pub(crate) fn noted(data: &[u8], note: &Note<'_>) -> Vec<u8> {
    if matches!(note, Note::Held { .. }) && fields(data).is_none() {
        return data.into();
    }
    let mut fields = fields_in_place_of(data);
    match note {
        Note::Slot(slot) => drop(fields.insert("slot".into(), (*slot).into())),
        Note::Held { since, deadline } => {
            fields.insert("held_ms".into(), millis(*since).into());
            fields.extend(deadline.map(|end| ("until_ms".into(), millis(end).into())));
        }
        Note::Members(share) => {
            fields.remove("pool");
            if let Ok(Value::Object(share)) = serde_json::to_value(StoredShare::of(share)) {
                fields.extend(share);
            }
        }
    }
    Value::Object(fields).to_string().into()
}

#[cfg(test)]
mod tests;
