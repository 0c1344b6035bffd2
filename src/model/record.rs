//! A lock's record: its latest recorded holds, as one JSON object that docs/internals/format.md describes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::data::{self, Owner};
use super::keys::Expiry;
use super::name::Name;
use super::part;
use super::revocation::Revocation;

const KEPT_HOLDS: usize = 100;
/// With this limit a record fits in one ZooKeeper node, whatever its text needs in escapes.
const KEPT_LABEL_BYTES: usize = 1024;

/// How a recorded hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It has not ended.
    Running,
    /// Its work was done.
    Ok,
    /// Its work came to an end, and was not done.
    Failed,
    /// It was cut short: by a crash, a loss, a revocation or `max_hold`.
    Interrupted,
}

impl Outcome {
    /// `running`, `ok`, `failed` or `interrupted`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
        }
    }
}

/// One hold in a lock's [history](crate::Client::history).
///
/// The texts are whatever the holder wrote: escape them before showing them. The times are by its clock.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedHold(Stored);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stored {
    fence: u64,
    host: String,
    pid: u32,
    user: String,
    label: Option<String>,
    key: Option<String>,
    began_ms: u64,
    ended_ms: Option<u64>,
    outcome: String,
    exit_code: Option<i32>,
    /// For how long after its end the key counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remember_ms: Option<u64>,
    /// Whether the key is known to be in its bucket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    kept: bool,
    /// What was the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    forgotten: Option<String>,
    #[serde(flatten)]
    revocation: Option<Revocation>,
    /// What a later version has added.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Work that is to be done once.
pub(crate) struct Once {
    pub(crate) key: String,
    pub(crate) remember: Option<Duration>,
}

impl RecordedHold {
    pub(crate) fn begin(fence: u64, owner: &Owner, label: Option<&str>, once: Option<&Once>) -> Self {
        let remember = once.and_then(|once| once.remember);
        let Owner { host, pid, user } = owner.clone();
        Self(Stored {
            fence,
            host,
            pid,
            user,
            label: label.map(|label| label[..label.floor_char_boundary(KEPT_LABEL_BYTES)].into()),
            key: once.map(|once| once.key.clone()),
            began_ms: data::millis(SystemTime::now()),
            ended_ms: None,
            outcome: Outcome::Running.as_str().into(),
            exit_code: None,
            remember_ms: remember.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            kept: false,
            forgotten: None,
            revocation: None,
            rest: Map::new(),
        })
    }

    pub(crate) fn end(self, outcome: Outcome, exit_code: Option<i32>) -> Self {
        let ended_ms = Some(data::millis(SystemTime::now()));
        Self(Stored { ended_ms, outcome: outcome.as_str().into(), exit_code, ..self.0 })
    }

    /// Its ticket has gone, so if it is still open it was cut short.
    pub(crate) fn settle(&mut self) {
        if self.outcome() == Outcome::Running {
            self.0.outcome = Outcome::Interrupted.as_str().into();
        }
    }

    /// The key whose work this hold has done, unless that has expired.
    pub(crate) fn done(&self) -> Option<(&str, Expiry)> {
        let end = self.0.ended_ms.unwrap_or(self.0.began_ms);
        let expiry = Expiry(self.0.remember_ms.map(|time| end.saturating_add(time)));
        let key = self.key().filter(|_| self.outcome() == Outcome::Ok && !expiry.has_passed())?;
        Some((key, expiry))
    }

    /// [`done`](Self::done), if that key may be missing from its bucket.
    pub(crate) fn unkept(&self) -> Option<(&str, Expiry)> {
        self.done().filter(|_| !self.0.kept)
    }

    pub(crate) fn mark_kept(&mut self) {
        self.0.kept = true;
    }

    pub(crate) fn forget_key(&mut self) {
        self.0.forgotten = self.0.key.take();
    }

    pub(crate) fn set_revocation(&mut self, revocation: Option<Revocation>) {
        self.0.revocation = revocation;
    }

    /// The grant's fence.
    pub fn fence(&self) -> u64 {
        self.0.fence
    }

    /// The holder's host.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The holder's process.
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// The holder's user.
    pub fn user(&self) -> &str {
        &self.0.user
    }

    /// The first KiB of its label.
    pub fn label(&self) -> Option<&str> {
        self.0.label.as_deref()
    }

    /// The key that was given to [`once`](crate::Acquire::once), unless it has been forgotten.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// What its key was, if that has been [forgotten](crate::Client::forget).
    pub fn forgotten_key(&self) -> Option<&str> {
        self.0.forgotten.as_deref()
    }

    /// Who has asked it to leave, and why. A hold that came to its own end all the same has none.
    pub fn revocation(&self) -> Option<&Revocation> {
        self.0.revocation.as_ref()
    }

    /// When it was granted.
    pub fn began(&self) -> SystemTime {
        data::time(self.0.began_ms).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// When it was released. A holder that died or lost its ticket could not say.
    pub fn ended(&self) -> Option<SystemTime> {
        self.0.ended_ms.and_then(data::time)
    }

    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        let known = [Outcome::Running, Outcome::Ok, Outcome::Failed];
        known.into_iter().find(|outcome| outcome.as_str() == self.0.outcome).unwrap_or(Outcome::Interrupted)
    }

    /// The code that was given to [`Guard::set_exit_code`](crate::Guard::set_exit_code).
    pub fn exit_code(&self) -> Option<i32> {
        self.0.exit_code
    }
}

/// The content of [`Part::Holds`](part::Part::Holds).
#[derive(Default)]
pub(crate) struct Record {
    /// Oldest first.
    pub(crate) holds: Vec<RecordedHold>,
    /// When the last hold that was ok ended, also if it is no longer among them.
    last_ok_ms: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredRecord {
    /// A directory has no other place for it.
    #[serde(default, skip_deserializing)]
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_ok_ms: Option<u64>,
    holds: Vec<Stored>,
}

impl Record {
    pub(crate) fn of(holds: Vec<RecordedHold>) -> Self {
        Self { holds, last_ok_ms: None }
    }

    pub(crate) fn decode(name: &Name, bytes: &[u8]) -> super::error::Result<Self> {
        let StoredRecord { holds, last_ok_ms, .. } = part::decode(name, bytes)?;
        Ok(Self { holds: holds.into_iter().map(RecordedHold).collect(), last_ok_ms })
    }

    /// Keeps the latest holds. A record with none has no bytes.
    pub(crate) fn encode(self, name: &Name) -> Vec<u8> {
        if self.holds.is_empty() {
            return Vec::new();
        }
        let last_ok_ms = self.last_success().map(data::millis);
        let dropped = self.holds.len().saturating_sub(KEPT_HOLDS);
        let holds = self.holds.into_iter().skip(dropped).map(|hold| hold.0).collect();
        part::encode(&StoredRecord { name: name.to_string(), last_ok_ms, holds })
    }

    pub(crate) fn last_success(&self) -> Option<SystemTime> {
        let last = self.holds.iter().rfind(|hold| hold.outcome() == Outcome::Ok);
        last.and_then(RecordedHold::ended).or(self.last_ok_ms.and_then(data::time))
    }

    pub(crate) fn has_done(&self, key: &str) -> bool {
        self.holds.iter().filter_map(RecordedHold::done).any(|(done, _)| done == key)
    }
}

/// The name that a record says it is of. The last release did not store it.
pub(crate) fn name_in(bytes: &[u8]) -> Option<Name> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    Name::check(&serde_json::from_slice::<Named>(bytes).ok()?.name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::error::{ErrorKind, Result};

    const HOLDS: &str = r#""holds":[{"fence":7,"host":"web-1","pid":42,"user":"ci","label":null,"key":"v42","began_ms":1700000000123,"ended_ms":1700000001000,"outcome":"failed","exit_code":3,"revoked_by":"ann@ops","reason":"why","novelty":[1]}]"#;

    fn name() -> Name {
        Name::parse("a").unwrap()
    }

    fn read(text: &str) -> Result<Record> {
        Record::decode(&name(), text.as_bytes())
    }

    #[test]
    fn the_pinned_form_is_read_and_written_back_whole() {
        let record = read(&format!(r#"{{"fairlock":1,{HOLDS}}}"#)).unwrap();
        let hold = &record.holds[0];
        assert_eq!((hold.fence(), hold.key(), hold.outcome()), (7, Some("v42"), Outcome::Failed));
        assert_eq!(hold.revocation().unwrap().to_string(), "by ann@ops: why");
        assert_eq!(record.encode(&name()), format!(r#"{{"fairlock":1,"name":"a",{HOLDS}}}"#).as_bytes());
    }

    #[test]
    fn damage_and_a_later_version_are_errors() {
        assert_eq!(read(r#"{"fairlock":1,"holds":[{"#).err().unwrap().kind(), ErrorKind::Io);
        assert_eq!(read(r#"{"fairlock":1}"#).err().unwrap().kind(), ErrorKind::Io);
        assert_eq!(read(r#"{"fairlock":2,"holds":{}}"#).err().unwrap().kind(), ErrorKind::Conflict);
    }

    #[test]
    fn the_last_success_outlasts_its_hold() {
        let owner = Owner { host: "h".into(), pid: 1, user: "u".into() };
        let ended = |outcome| RecordedHold::begin(1, &owner, None, None).end(outcome, None);
        let success = ended(Outcome::Ok);
        let holds = [vec![success.clone()], vec![ended(Outcome::Failed); KEPT_HOLDS]].concat();
        let record = Record::decode(&name(), &Record::of(holds).encode(&name())).unwrap();
        assert_eq!((record.holds.len(), record.last_success()), (KEPT_HOLDS, success.ended()));
        assert!(!record.holds.contains(&success));
    }

    #[test]
    fn the_largest_record_fits_a_zookeeper_node() {
        let owner = Owner { host: "\u{1}".repeat(64), pid: u32::MAX, user: "\u{1}".repeat(256) };
        let once = Once { key: "\"".repeat(256), remember: Some(Duration::MAX) };
        let mut hold = RecordedHold::begin(u64::MAX, &owner, Some(&"\u{1}".repeat(4096)), Some(&once));
        hold.set_revocation(Some(Revocation::new(&owner.user, &owner.host, Some(&once.key)).unwrap()));
        let hold = hold.end(Outcome::Interrupted, Some(i32::MIN));
        assert!(Record::of(vec![hold; 150]).encode(&name()).len() < 1_000_000);
    }
}
