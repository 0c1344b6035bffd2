//! What happened, on the one clock that all processes of a machine share.
//!
//! Each process appends to a file of its own, a line to a system call, so a process that is killed loses
//! at most the line that it was writing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub type Seconds = f64;

/// The number of slots of every semaphore.
pub const SLOTS: u32 = 2;

pub fn now() -> Seconds {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Seconds,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Step(Turn, Step),
    /// A contender has ended all its turns. Its session lives on, and so would a ticket left behind.
    Finished {
        contender: usize,
    },
    /// The victim is the contender that the fault is aimed at.
    Fault {
        kind: Fault,
        victim: usize,
    },
    Healed,
    /// The tickets in a queue after every contender has finished.
    Left {
        lock: String,
        tickets: Vec<String>,
    },
}

/// One request for a lock, from asking to releasing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn {
    pub contender: usize,
    pub task: usize,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Asked {
        lock: String,
        mode: Mode,
    },
    Made {
        id: String,
    },
    Granted {
        id: String,
        sequence: u64,
        fence: u64,
        slot: Option<u32>,
    },
    /// The time was read first. After it, the guard was not lost and had this much lease left.
    Valid {
        left: Option<Seconds>,
    },
    /// It keeps this guard, even once lost, until told otherwise.
    Lingering,
    /// The time was read while the gate was locked.
    Admitted,
    Refused,
    /// `lost()` fired.
    Lost {
        why: String,
    },
    /// After a loss, it has a new guard for the same ticket. Nobody may have held since it was first valid.
    Regained,
    /// The time was read before the release began.
    Releasing,
    Released {
        unbroken: bool,
    },
    /// Busy or unreachable, as a fault or a timeout may cause.
    GaveUp {
        why: String,
    },
    /// An error that no fault here excuses.
    Failed {
        why: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Mutex,
    Write,
    Read,
    Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    LeaderKilled,
    FollowerKilled,
    LeaderFrozen,
    FollowerFrozen,
    ClusterRestarted,
    FollowerCutOff,
    LeaderCutOff,
    ClientBlackHoled,
    ClientStopped,
    ClientKilled,
    /// PostgreSQL's: a clean restart, the end of every connection, and the two kinds of failover.
    LeaderRestarted,
    ConnectionsTerminated,
    SynchronousStandbyPromoted,
    LaggingStandbyPromoted,
    /// And three ways in which its store forgets without a promotion.
    DumpRestored,
    TablesEmptied,
    MovedToSubscriber,
}

pub struct Recorder(File);

impl Recorder {
    pub fn create(directory: &Path, name: &str) -> Recorder {
        let path = directory.join(name).with_extension("history");
        Recorder(File::options().create_new(true).append(true).open(path).expect("create a history"))
    }

    pub fn record(&self, event: Event) {
        self.record_at(now(), event);
    }

    pub fn record_at(&self, at: Seconds, event: Event) {
        let line = serde_json::to_string(&Entry { at, event }).expect("encode an entry") + "\n";
        (&self.0).write_all(line.as_bytes()).expect("append to a history");
    }
}

/// Follows every history in a directory.
pub struct History {
    directory: PathBuf,
    /// Each file, and what has been read of a line that is not yet whole.
    files: BTreeMap<PathBuf, (File, Vec<u8>)>,
    entries: Vec<Entry>,
}

impl History {
    pub fn follow(directory: &Path) -> History {
        History { directory: directory.into(), files: BTreeMap::new(), entries: Vec::new() }
    }

    /// Everything recorded from `since` until now, by time.
    pub fn since(&mut self, since: Seconds) -> &[Entry] {
        for file in fs::read_dir(&self.directory).expect("list the histories") {
            let path = file.expect("list the histories").path();
            if path.extension().is_some_and(|extension| extension == "history") {
                self.read(path);
            }
        }
        &self.entries[self.entries.partition_point(|entry| entry.at < since)..]
    }

    fn read(&mut self, path: PathBuf) {
        let open = |path: &PathBuf| (File::open(path).expect("open a history"), Vec::new());
        let (file, unread) = self.files.entry(path).or_insert_with_key(open);
        file.read_to_end(unread).expect("read a history");
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for line in unread[..whole].split_inclusive(|&byte| byte == b'\n') {
            let entry: Entry = serde_json::from_slice(line).expect("decode an entry");
            let place = self.entries.partition_point(|other| other.at <= entry.at);
            self.entries.insert(place, entry);
        }
        unread.drain(..whole);
    }
}
