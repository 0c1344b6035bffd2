//! What /proc says of a process.

use std::fs;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};

/// A process, told from any later one that has the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since boot.
    pub born: u64,
}

pub struct Stat {
    pub name: Vec<u8>,
    pub state: u8,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub threads: u32,
    pub born: u64,
    /// A bit for each of the first 31 signals.
    pub ignored: u64,
    /// As `wait` would give it, of a process that has ended.
    pub status: Option<i32>,
}

impl Stat {
    /// A process whose first thread has exited looks like a zombie too.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X') && self.threads <= 1
    }
}

pub fn stat(pid: i32) -> Option<Stat> {
    let mut text = [0; 1024];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut text).ok()?;
    // The program's name comes first, and may hold anything.
    let text = &text[..length];
    let open = text.iter().position(|&byte| byte == b'(')?;
    let close = text.iter().rposition(|&byte| byte == b')')?;
    let mut fields = str::from_utf8(&text[close + 1..]).ok()?.split_ascii_whitespace();
    Some(Stat {
        name: text.get(open + 1..close)?.into(),
        state: fields.next()?.bytes().next()?,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
        session: fields.next()?.parse().ok()?,
        threads: fields.nth(13)?.parse().ok()?,
        born: fields.nth(1)?.parse().ok()?,
        ignored: fields.nth(10)?.parse().ok()?,
        status: fields.nth(18).and_then(|status| status.parse().ok()),
    })
}

/// Our id as /proc has it. If that belongs to an outer PID namespace, its ids are of no use to `kill`.
pub fn own_id() -> Option<i32> {
    fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
}

pub fn has_our_ids() -> bool {
    own_id() == Some(process::getpid().as_raw_pid())
}

/// It reads as it goes, so it also finds most processes that are born meanwhile.
pub fn numbers_in(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The state of each of a process's threads, as `ps` shows it.
pub fn thread_states(pid: i32) -> impl Iterator<Item = u8> {
    numbers_in(&format!("/proc/{pid}/task")).filter_map(|thread| Some(stat(thread)?.state))
}

pub fn has_ended(pid: i32) -> bool {
    stat(pid).is_none_or(|stat| stat.has_ended())
}

/// Whether it is running, or would be if it had a processor.
pub fn is_busy(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| matches!(stat.state, b'R' | b'D'))
}

/// A process, then its parent, and so on.
pub fn ancestry(pid: i32) -> impl Iterator<Item = Process> {
    let read = |pid: i32| stat(pid).map(|stat| (Process { pid, born: stat.born }, stat.parent));
    std::iter::successors(read(pid), move |&(_, parent)| read(parent)).map(|(process, _)| process)
}

impl Process {
    pub fn with_id(pid: i32) -> Option<Self> {
        Some(Self { pid, born: stat(pid).filter(|_| has_our_ids())?.born })
    }

    pub fn stat(self) -> Option<Stat> {
        stat(self.pid).filter(|stat| stat.born == self.born)
    }

    pub fn has_ended(self) -> bool {
        self.stat().is_none_or(|stat| stat.has_ended())
    }

    /// Writes to its standard error, if that is a terminal or a pipe with room. In a file we would spoil its place.
    pub fn tell(self, text: &str) {
        let path = format!("/proc/{}/fd/2", self.pid);
        let is_stream = |file: fs::Metadata| file.file_type().is_fifo() || file.file_type().is_char_device();
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        if !self.has_ended()
            && fs::metadata(&path).is_ok_and(is_stream)
            && let Ok(stream) = rustix::fs::open(path, flags, Mode::empty())
        {
            let _ = rustix::io::write(stream, text.as_bytes());
        }
    }

    /// Whether it is a nested fairlock, which may hold a lock for the sake of its descendants.
    pub fn is_fairlock(self, own_name: &[u8]) -> bool {
        self.stat().is_some_and(|stat| stat.name == own_name || stat.name == b"fairlock")
    }

    /// For a fairlock. A script can have that name as well, so this looks at the program too.
    pub fn is_supervisor(self) -> bool {
        let program = |pid: &str| {
            let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
            // The kernel marks a program that has been upgraded since it started.
            Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        };
        // A guard that runs our program is named by a number.
        self.stat().is_some_and(|stat| stat.session == self.pid && !stat.name.iter().all(u8::is_ascii_digit))
            && program(&self.pid.to_string())
                .is_some_and(|name| name == "fairlock" || Some(name) == program("self"))
    }

    pub fn signal(self, signal: Signal) -> bool {
        // The open directory stands for one process, so once that is checked no other can get the signal.
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(handle) = rustix::fs::open(format!("/proc/{}", self.pid), flags, Mode::empty()) else {
            return false;
        };
        if self.stat().is_none() {
            return false;
        }
        match (process::pidfd_send_signal(&handle, signal), Pid::from_raw(self.pid)) {
            // An old kernel, or a filter on system calls.
            (Err(Errno::NOSYS | Errno::PERM), Some(pid)) if has_our_ids() => {
                process::kill_process(pid, signal).is_ok()
            }
            (sent, _) => sent.is_ok(),
        }
    }
}
