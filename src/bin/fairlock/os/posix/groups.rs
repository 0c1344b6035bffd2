//! A process group, and what can be found below it. There is no /proc, so `ps` is asked.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};

#[derive(Default)]
pub struct Groups {
    /// The first one, and those that its members have been seen to make. An id is not reused while its group lasts.
    known: BTreeSet<i32>,
    /// The descendants that were in none of those at the last look.
    strays: BTreeSet<i32>,
}

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
    is_zombie: bool,
}

/// It is empty if `ps` cannot be run, as in some sandboxes.
fn processes() -> Vec<Process> {
    let mut ps = Command::new("/bin/ps");
    ps.args(["-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="]).env_clear();
    let listing = ps.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    let parse = |line: &str| {
        let [pid, parent, group, state] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        let is_zombie = state.starts_with('Z');
        Some(Process {
            pid: pid.parse().ok()?,
            parent: parent.parse().ok()?,
            group: group.parse().ok()?,
            is_zombie,
        })
    };
    String::from_utf8_lossy(&listing).lines().filter_map(parse).collect()
}

impl Groups {
    pub fn from(first: Pid) -> Self {
        Self { known: [first.as_raw_pid()].into(), strays: BTreeSet::new() }
    }

    pub fn signal(&self, signal: Signal) {
        for group in self.known.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
        for stray in self.strays.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process(stray, signal);
        }
    }

    /// All are found and stopped first: a process that dies takes with it the only trace of its children. A stop can be
    /// fatal too, to a group whose parent is exiting.
    pub fn kill(&mut self) {
        self.look();
        loop {
            self.signal(Signal::STOP);
            if !self.look() {
                return self.signal(Signal::KILL);
            }
        }
    }

    /// Returns whether it has found any more.
    pub fn look(&mut self) -> bool {
        let all = processes();
        let known_before = self.known.clone();
        let strays_before = std::mem::take(&mut self.strays);
        let mut members = BTreeSet::new();
        let is_new_member = |process: &Process, members: &BTreeSet<i32>, known: &BTreeSet<i32>| {
            let is_ours = known.contains(&process.group) || members.contains(&process.parent);
            (is_ours || strays_before.contains(&process.pid)) && !members.contains(&process.pid)
        };
        while let Some(member) = all.iter().find(|process| is_new_member(process, &members, &self.known)) {
            members.insert(member.pid);
            if member.pid == member.group {
                self.known.insert(member.group);
            }
        }
        let is_stray =
            |it: &&Process| members.contains(&it.pid) && !self.known.contains(&it.group) && !it.is_zombie;
        self.strays = all.iter().filter(is_stray).map(|stray| stray.pid).collect();
        self.known.retain(|&group| !has_ended(group, &all));
        !self.known.is_subset(&known_before) || !self.strays.is_subset(&strays_before)
    }

    /// As of the last look.
    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.strays.is_empty()
    }
}

fn has_ended(id: i32, all: &[Process]) -> bool {
    let Some(group) = Pid::from_raw(id) else { return true };
    let mut members = all.iter().filter(|process| process.group == id).peekable();
    if members.peek().is_some() && members.all(|member| member.is_zombie) {
        // `ps` can miss one that is born as it reads.
        let _ = kill_process_group(group, Signal::KILL);
        return true;
    }
    test_kill_process_group(group) == Err(Errno::SRCH)
}
