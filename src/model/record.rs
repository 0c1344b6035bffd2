//! A lock's record: its latest recorded holds, as one JSON object that docs/format.md describes.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::data::{self, Owner};
use super::error::{Error, ErrorKind, Result};
use super::name::Name;

const VERSION: u32 = 1;
const KEPT_HOLDS: usize = 100;
/// With these limits a record fits in one ZooKeeper node, whatever its text needs in escapes.
const MAX_KEY_BYTES: usize = 256;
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
    /// What a later version has added.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl RecordedHold {
    pub(crate) fn begin(fence: u64, owner: &Owner, label: Option<&str>, key: Option<&str>) -> Self {
        let Owner { host, pid, user } = owner.clone();
        Self(Stored {
            fence,
            host,
            pid,
            user,
            label: label.map(|label| label[..label.floor_char_boundary(KEPT_LABEL_BYTES)].into()),
            key: key.map(String::from),
            began_ms: data::millis(SystemTime::now()),
            ended_ms: None,
            outcome: Outcome::Running.as_str().into(),
            exit_code: None,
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

    /// The key that was given to [`once`](crate::Acquire::once).
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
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

pub(crate) fn check_key(key: &str) -> Result<()> {
    let problem = match key.len() {
        0 => "is empty; is a variable unset?".into(),
        bytes if bytes > MAX_KEY_BYTES => format!("is {bytes} bytes long; shorten it to {MAX_KEY_BYTES}"),
        // A stray line end would make it another key, and have the work done twice.
        _ if key.contains(char::is_control) => format!("{key:?} has a control character; remove it"),
        _ if key.trim() != key => format!("{key:?} has white space at an end; remove it"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the key {problem}")))
}

#[derive(Serialize, Deserialize)]
struct Record<H> {
    fairlock: u32,
    holds: H,
}

/// Oldest first. No bytes are no holds.
pub(crate) fn decode(name: &Name, bytes: &[u8]) -> Result<Vec<RecordedHold>> {
    let problem = match serde_json::from_slice::<Record<Value>>(bytes) {
        _ if bytes.is_empty() => return Ok(Vec::new()),
        Ok(Record { fairlock, .. }) if fairlock > VERSION => {
            let message = format!("the record of {name:?} has format version {fairlock}; upgrade fairlock");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        record => match record.and_then(|record| Vec::<Stored>::deserialize(record.holds)) {
            Ok(holds) => return Ok(holds.into_iter().map(RecordedHold).collect()),
            Err(problem) => problem,
        },
    };
    let message = format!(
        "the record of {name:?} is damaged; check what it guards, then clear it with `fairlock log --clear`"
    );
    Err(Error::new(ErrorKind::Io, message).with_source(problem))
}

/// Keeps the latest holds.
pub(crate) fn encode(holds: &[RecordedHold]) -> Vec<u8> {
    let holds = Vec::from_iter(holds[holds.len().saturating_sub(KEPT_HOLDS)..].iter().map(|hold| &hold.0));
    if holds.is_empty() {
        return Vec::new();
    }
    serde_json::to_vec(&Record { fairlock: VERSION, holds }).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"fairlock":1,"holds":[{"fence":7,"host":"web-1","pid":42,"user":"ci","label":null,"key":"v42","began_ms":1700000000123,"ended_ms":1700000001000,"outcome":"failed","exit_code":3,"novelty":[1]}]}"#;

    fn read(text: &str) -> Result<Vec<RecordedHold>> {
        decode(&Name::parse("a").unwrap(), text.as_bytes())
    }

    #[test]
    fn the_pinned_form_is_read_and_written_back_whole() {
        let holds = read(STORED).unwrap();
        assert_eq!((holds[0].fence(), holds[0].key(), holds[0].outcome()), (7, Some("v42"), Outcome::Failed));
        assert_eq!(encode(&holds), STORED.as_bytes());
    }

    #[test]
    fn damage_and_a_later_version_are_errors() {
        assert_eq!(read(&STORED[..50]).unwrap_err().kind(), ErrorKind::Io);
        assert_eq!(read(r#"{"fairlock":2,"holds":{}}"#).unwrap_err().kind(), ErrorKind::Conflict);
    }

    #[test]
    fn the_largest_record_fits_a_zookeeper_node() {
        let owner = Owner { host: "\u{1}".repeat(64), pid: u32::MAX, user: "\u{1}".repeat(256) };
        let hold =
            RecordedHold::begin(u64::MAX, &owner, Some(&"\u{1}".repeat(4096)), Some(&"\"".repeat(256)));
        assert!(encode(&vec![hold; 150]).len() < 1_000_000);
    }
}
