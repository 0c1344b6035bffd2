//! Finds and signals this process's descendants.
//!
//! We are a subreaper, so nothing leaves the tree by `setsid` or by outliving its parent. A walk can miss a
//! process that is being born or adopted; the proof that the tree has ended is that no child is left.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

/// How long killed processes get to disappear before the operator is told.
const PATIENCE: Duration = Duration::from_secs(2);

/// A process, told from any later one that has the same id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub(super) pid: i32,
    born: u64,
}

struct Stat {
    name: Vec<u8>,
    state: u8,
    parent: i32,
    group: i32,
    session: i32,
    threads: u32,
    born: u64,
}

fn stat(pid: i32) -> Option<Stat> {
    let mut text = [0; 1024];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut text).ok()?;
    // The program's name comes first, and may hold anything.
    let text = &text[..length];
    let (open, close) =
        (text.iter().position(|&byte| byte == b'(')?, text.iter().rposition(|&byte| byte == b')')?);
    let mut fields = str::from_utf8(&text[close + 1..]).ok()?.split_ascii_whitespace();
    Some(Stat {
        name: text.get(open + 1..close)?.into(),
        state: fields.next()?.bytes().next()?,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
        session: fields.next()?.parse().ok()?,
        threads: fields.nth(13)?.parse().ok()?,
        born: fields.nth(1)?.parse().ok()?,
    })
}

/// Our id as /proc has it. If that belongs to an outer PID namespace, its ids are of no use to `kill`.
fn own_id() -> Option<i32> {
    fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
}

fn proc_has_our_ids() -> bool {
    own_id() == Some(process::getpid().as_raw_pid())
}

pub fn is_stopped(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == b'T')
}

/// Whether it is running, or would be if it had a processor.
pub fn is_busy(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| matches!(stat.state, b'R' | b'D'))
}

/// The state of each of a process's threads, as `ps` shows it.
pub(super) fn thread_states(pid: i32) -> impl Iterator<Item = u8> {
    numbers_in(&format!("/proc/{pid}/task")).filter_map(|thread| Some(stat(thread)?.state))
}

/// A process whose first thread has exited looks like a zombie too.
pub(super) fn has_ended(pid: i32) -> bool {
    stat(pid).is_none_or(|stat| stat.state == b'Z' && stat.threads <= 1)
}

impl Process {
    pub(super) fn child(child: Pid) -> Option<Self> {
        let pid = child.as_raw_pid();
        Some(Self { pid, born: stat(pid).filter(|_| proc_has_our_ids())?.born })
    }

    /// This process and its parent, if the two keep its group from being orphaned.
    fn ties(&self) -> Option<[i32; 2]> {
        let own = stat(self.pid)?;
        let parent = stat(own.parent)?;
        (parent.session == own.session && parent.group != own.group).then_some([self.pid, own.parent])
    }

    /// Whether it is a nested fairlock, which may hold a lock for the sake of its descendants.
    fn is_fairlock(self, own_name: &[u8]) -> bool {
        stat(self.pid).is_some_and(|stat| stat.name == own_name || stat.name == b"fairlock")
    }

    /// For a fairlock. A script can have that name as well, so this looks at the program too.
    pub(super) fn is_supervisor(self) -> bool {
        let program = |pid: &str| {
            let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
            // The kernel marks a program that has been upgraded since it started.
            Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        };
        stat(self.pid).is_some_and(|stat| stat.session == self.pid)
            && program(&self.pid.to_string())
                .is_some_and(|name| name == "fairlock" || Some(name) == program("self"))
    }

    /// Whether a child is still alive, other than the `doomed`.
    fn has_live_child(self, doomed: &[i32]) -> bool {
        let children = || Lineage::read().children(self.pid);
        let before = children();
        // One that ended just now may have left an orphan to this process.
        !before.iter().all(|pid| doomed.contains(pid) || has_ended(*pid)) || children() != before
    }

    pub(super) fn signal(self, signal: Signal) -> bool {
        // The open directory stands for one process, so once that is checked no other can get the signal.
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(handle) = rustix::fs::open(format!("/proc/{}", self.pid), flags, Mode::empty()) else {
            return false;
        };
        if stat(self.pid).is_none_or(|stat| stat.born != self.born) {
            return false;
        }
        match (process::pidfd_send_signal(&handle, signal), Pid::from_raw(self.pid)) {
            // An old kernel, or a filter on system calls.
            (Err(Errno::NOSYS | Errno::PERM), Some(pid)) if proc_has_our_ids() => {
                process::kill_process(pid, signal).is_ok()
            }
            (sent, _) => sent.is_ok(),
        }
    }
}

/// Where to learn a process's children: the kernel's own lists, or without those a scan of every process.
enum Lineage {
    Listed,
    Scanned(HashMap<i32, Vec<i32>>),
}

impl Lineage {
    fn read() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for pid in numbers_in("/proc") {
            stat(pid).into_iter().for_each(|stat| children.entry(stat.parent).or_default().push(pid));
        }
        Self::Scanned(children)
    }

    fn children(&self, pid: i32) -> Vec<i32> {
        match self {
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
            Self::Listed => numbers_in(&format!("/proc/{pid}/task"))
                .filter_map(|thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok())
                .flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>())
                .collect(),
        }
    }
}

fn numbers_in(directory: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Visits each descendant before looking for its children, and returns them in that order.
pub(super) fn walk(spared: &[Process], mut visit: impl FnMut(Process)) -> Vec<Process> {
    let (lineage, mut parents, mut found) = (Lineage::read(), Vec::from_iter(own_id()), Vec::new());
    while let Some(parent) = parents.pop() {
        // The youngest first: one that keeps forking and exiting is soon gone.
        for pid in lineage.children(parent).into_iter().rev() {
            let Some(stat) = stat(pid).filter(|stat| stat.parent == parent) else { continue };
            let process = Process { pid, born: stat.born };
            if !spared.contains(&process) {
                visit(process);
                found.push(process);
                parents.push(pid);
            }
        }
    }
    found
}

/// What the caller left as our descendants before any job, such as the reader of `> >(tee log)`.
pub fn present_children() -> Vec<Process> {
    if has_children() { walk(&[], drop) } else { Vec::new() }
}

pub fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(process::waitid(WaitId::All, peek), Err(Errno::CHILD))
}

pub fn count_children() -> usize {
    own_id().map_or(0, |id| Lineage::read().children(id).len())
}

/// Sends TERM to the tree, but for the groups that `have_had_it`. Returns the processes that it has reached.
pub fn terminate(have_had_it: impl Fn(i32) -> bool) -> Vec<i32> {
    // Parents first, so that a shell does not see its child die and go on to the next line.
    let mut tree = walk(&[], drop);
    tree.retain(|process| {
        stat(process.pid).is_some_and(|stat| have_had_it(stat.group)) || process.signal(Signal::TERM)
    });
    for process in &tree {
        // A stopped process would never act on it.
        process.signal(Signal::CONT);
    }
    tree.into_iter().map(|process| process.pid).collect()
}

/// Kills the tree, in as many passes as it takes.
pub struct Sweep {
    spared: Vec<Process>,
    began: Instant,
    pause: Duration,
    complained: bool,
}

impl Sweep {
    pub fn sparing(spared: Vec<Process>) -> Self {
        Self { spared, began: Instant::now(), pause: Duration::from_millis(1), complained: false }
    }

    /// Makes one pass, and returns the processes that it found.
    pub fn pass(&mut self) -> Vec<i32> {
        // What is stopped cannot fork, so the walk outruns a fork bomb.
        let tree = walk(&self.spared, |process| _ = process.signal(Signal::STOP));
        let own_name = own_id().and_then(stat).map(|stat| stat.name).unwrap_or_default();
        let (nested, mut others): (Vec<Process>, Vec<_>) =
            tree.iter().rev().partition(|process| process.is_fairlock(&own_name));
        // The kernel continues the stopped members of a group that is orphaned.
        let ties: HashSet<_> = tree.iter().filter_map(Process::ties).flatten().collect();
        others.sort_by_key(|process| ties.contains(&process.pid));
        // These wait for nothing: a child may be unable to end until its parent has, as under a tracer.
        for process in others {
            process.signal(Signal::KILL);
        }
        // A nested run's ticket must not go before its job. It is a subreaper, so its children tell.
        let mut doomed = Vec::new();
        for process in nested {
            if !process.has_live_child(&doomed) {
                doomed.extend(process.signal(Signal::KILL).then_some(process.pid));
            } else if process.is_supervisor() {
                // It has a lease to renew.
                process.signal(Signal::CONT);
            }
        }
        let longest = if self.began.elapsed() < PATIENCE { 20 } else { 500 };
        self.pause = (self.pause * 2).min(Duration::from_millis(longest));
        tree.into_iter().map(|process| process.pid).collect()
    }

    /// How long to wait before the next pass.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// What to tell the operator, once, when the processes that a pass found are overdue.
    pub fn complaint(&mut self, found: &[i32]) -> Option<String> {
        if self.began.elapsed() < PATIENCE || std::mem::replace(&mut self.complained, true) {
            return None;
        }
        let pids: Vec<_> = found.iter().take(8).map(|pid| format!(" (pid {pid})")).collect();
        Some(format!("part of the job cannot be killed{}; keeping the ticket until it ends", pids.concat()))
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_scan_finds_children_and_a_reused_id_is_not_signalled() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'a) T 1 (b' > /proc/$$/comm; echo; read -r _"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let pid = child.id() as i32;
        assert!(Lineage::scan().children(own_id().unwrap()).contains(&pid));
        assert!(!is_stopped(pid));
        let born = stat(pid).unwrap().born;
        assert!(!Process { pid, born: born - 1 }.signal(Signal::KILL));
        assert!(Process { pid, born }.signal(Signal::KILL));
        child.wait().unwrap();
    }
}
