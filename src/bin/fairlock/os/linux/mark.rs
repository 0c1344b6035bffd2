//! A mark that a process hands down to all that it starts from then on.
//!
//! We are no ancestor of the process of `--pid`, so its orphans do not come to us. The mark finds them, whatever they
//! do to their session or environment. It is the soft limit on file locks (`ulimit -x`), which Linux keeps and has not
//! enforced since 2.4.25. Anyone may read it, and only those who may end a process can set it.

use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde::{Deserialize, Serialize};

use super::notes;
use super::procfs::Process;
use crate::os::unix::machine;

/// The unit in which /proc gives a process's birth.
pub const TICK: Duration = Duration::from_millis(10);
/// A mark is this plus a smaller random number: far above any limit that someone means, and below those that mean none.
const BASE: u64 = 1 << 62;
/// Lines of a mark and the one that it has replaced.
const TOPIC: &str = "marks";

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark(u64);

pub fn current_tick() -> u64 {
    (machine::time_since_boot().as_millis() / TICK.as_millis()) as u64
}

impl Mark {
    /// A new one. A process has room for only one, so a note tells the `outer` one's hold that this is its too.
    pub fn under(outer: Option<Self>) -> Self {
        let own = BASE + uuid::Uuid::new_v4().as_u64_pair().1 % BASE;
        if let Some(Self(outer)) = outer
            && let Err(error) = notes::append(TOPIC, &format!("{own} {outer}"))
        {
            tracing::debug!("cannot note that this hold is inside another: {error}");
        }
        Self(own)
    }

    pub fn of(pid: i32) -> Option<Self> {
        limit_of(pid)?.current.filter(|limit| limit / BASE == 1).map(Self)
    }

    /// Whether it is `other`, or was made under that at any depth.
    pub fn is_within(self, other: Self) -> bool {
        std::iter::successors(Some(self), |mark| mark.outer()).any(|mark| mark == other)
    }

    fn outer(self) -> Option<Self> {
        let start = format!("{} ", self.0);
        notes::find(machine::user_id(), TOPIC, |line| line.strip_prefix(&start)?.parse().ok()).map(Self)
    }

    /// Returns the limit from before.
    pub fn put_on(self, process: Process) -> io::Result<Option<u64>> {
        set_limit(process, Some(self.0))
    }

    /// Leaves alone the mark of a later hold.
    pub fn take_off(self, process: Process, before: Option<u64>) {
        if Self::of(process.pid) == Some(self) {
            let _ = set_limit(process, before);
        }
    }
}

/// Fails as [`Mark::put_on`] would.
pub fn check_markable(process: Process) -> io::Result<()> {
    match limit_of(process.pid) {
        Some(Rlimit { maximum: Some(_), .. }) => {
            Err(io::Error::other("it has a hard limit on file locks (ulimit -Hx)"))
        }
        Some(Rlimit { current, .. }) => set_limit(process, current).map(drop),
        None => Err(io::ErrorKind::NotFound.into()),
    }
}

fn set_limit(process: Process, current: Option<u64>) -> io::Result<Option<u64>> {
    process.stat().ok_or(io::ErrorKind::NotFound)?;
    Ok(prlimit(Pid::from_raw(process.pid), Resource::Locks, Rlimit { current, maximum: None })?.current)
}

fn limit_of(pid: i32) -> Option<Rlimit> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let mut values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace();
    Some(Rlimit { current: values.next()?.parse().ok(), maximum: values.next()?.parse().ok() })
}
