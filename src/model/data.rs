//! What a ticket stores: one JSON object, described in docs/format.md.
//!
//! Anyone can overwrite it, so exclusion never rests on it surviving. Fields that a later version adds are
//! ignored when read and kept when rewritten.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::{Map, Value};

use super::ticket::Mode;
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
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    match label.len() {
        ..=MAX_LABEL_BYTES => Ok(()),
        bytes => {
            Err(Error::invalid(format!("the label is {bytes} bytes long; shorten it to {MAX_LABEL_BYTES}")))
        }
    }
}

pub(crate) fn encode(mode: Mode, owner: &Owner, label: Option<&str>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Stored<'a> {
        fairlock: u32,
        mode: &'a str,
        #[serde(flatten)]
        owner: &'a Owner,
        #[serde(skip_serializing_if = "Option::is_none")]
        label: Option<&'a str>,
        since_ms: u64,
    }
    let mode = match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared => "shared",
        Mode::Slots(_) => "slot",
    };
    let since_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
    serde_json::to_vec(&Stored { fairlock: VERSION, mode, owner, label, since_ms }).unwrap_or_default()
}

fn fields(data: &[u8]) -> Option<Map<String, Value>> {
    serde_json::from_slice::<Map<_, _>>(data).ok().filter(|fields| fields.contains_key("fairlock"))
}

fn small_number(fields: &Map<String, Value>, key: &str) -> Option<u32> {
    fields.get(key)?.as_u64()?.try_into().ok()
}

pub(crate) fn details(data: &[u8]) -> Details {
    let Some(fields) = fields(data) else { return foreign_details(data) };
    let text = |key: &str| fields.get(key).and_then(Value::as_str).map(String::from);
    // Dates end with the year 9999, as they do in RFC 3339.
    let since_ms = fields.get("since_ms").and_then(Value::as_u64).filter(|&ms| ms < 253_402_300_800_000);
    Details {
        host: text("host"),
        pid: small_number(&fields, "pid"),
        user: text("user"),
        label: text("label"),
        since: since_ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms)),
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

/// The slot that a ticket has claimed, if that can be read.
pub(crate) fn slot(data: &[u8], mode: Mode) -> Option<u32> {
    let Mode::Slots(limit) = mode else { return None };
    small_number(&fields(data)?, "slot").filter(|&slot| slot < limit)
}

pub(crate) fn is_revoked(data: &[u8]) -> bool {
    data == CURATOR_REVOCATION
        || fields(data).is_some_and(|fields| fields.get("revoked") == Some(&true.into()))
}

/// `data` with a request to leave, in the form that its owner understands.
pub(crate) fn revoked(data: &[u8]) -> Vec<u8> {
    let Some(mut fields) = fields(data) else { return CURATOR_REVOCATION.into() };
    fields.insert("revoked".into(), true.into());
    Value::Object(fields).to_string().into()
}

/// `data` with a claim. It replaces an outside write, but keeps a revocation.
pub(crate) fn claimed(data: &[u8], slot: u32) -> Vec<u8> {
    let mut fields = fields(data).unwrap_or_else(|| {
        Map::from_iter([("fairlock".into(), VERSION.into()), ("revoked".into(), is_revoked(data).into())])
    });
    fields.insert("slot".into(), slot.into());
    Value::Object(fields).to_string().into()
}

#[cfg(test)]
mod tests;
