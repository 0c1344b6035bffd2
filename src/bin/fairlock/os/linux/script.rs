//! The processes that `--pid` covers: that one, and all that it starts during the hold.
//!
//! They are known by their [mark](super::mark). `su` and `sudo` reset that, so a process also counts if its parent
//! does, if it has counted before, or if it is in the script's process group and has the hold's variables.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Signal, getpid};
use serde::{Deserialize, Serialize};

use super::mark::{self, Mark};
use super::procfs::{self, Process, Stat};
use super::shell;
use super::sweep::{self, Sweep};

/// How often to look whether they have ended. Nothing tells of that, since they are not our children.
pub const GLANCE: Duration = Duration::from_millis(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct Script {
    /// The process of `--pid`, then any between it and `acquire`, such as the subshell of `{ ...; } | tee log`.
    roots: Vec<Process>,
    mark: Mark,
    /// The tick in which the hold began.
    began: u64,
    /// Its process group, if it has called `acquire` itself and so has the variables.
    group: Option<i32>,
    /// What those variables contain.
    token: String,
    /// Whether each mark that has been seen was made under ours.
    #[serde(skip)]
    marks: HashMap<Mark, bool>,
    /// What the last scan found.
    #[serde(skip)]
    known: HashSet<Process>,
    /// Those that are a `fairlock release`.
    #[serde(skip)]
    releasers: Vec<Process>,
    /// The limits that the roots had before the mark.
    limits: Vec<Option<u64>>,
    /// Those that have had TERM.
    #[serde(skip)]
    told: HashSet<Process>,
    /// Since when an interactive shell has started nothing.
    #[serde(skip)]
    quiet_since: Option<Instant>,
}

impl Script {
    /// Begins to cover `process`, and the `callers` between it and `acquire` if that is below it.
    pub fn mark(process: Process, callers: Option<&[Process]>, token: String) -> io::Result<Self> {
        let mark = Mark::under(Mark::of(process.pid));
        let mut script = Self {
            roots: vec![process],
            mark,
            began: mark::current_tick(),
            group: callers.and(process.stat()).map(|stat| stat.group),
            token,
            marks: HashMap::new(),
            known: HashSet::new(),
            releasers: Vec::new(),
            limits: vec![mark.put_on(process)?],
            told: HashSet::new(),
            quiet_since: None,
        };
        for &caller in callers.unwrap_or_default() {
            // One that is another user's, such as sudo, only waits for us.
            if let Ok(limit) = mark.put_on(caller) {
                script.roots.push(caller);
                script.limits.push(limit);
            }
        }
        Ok(script)
    }

    /// Whether a process that is born now can be told from those that ran before the hold.
    pub fn has_begun(&self) -> bool {
        mark::current_tick() > self.began
    }

    pub fn unmark(&self) {
        for (&root, &limit) in self.roots.iter().zip(&self.limits) {
            self.mark.take_off(root, limit);
        }
    }

    /// Notes that `pid` is a `fairlock release`. Returns it if it is one of ours.
    pub fn note_releaser(&mut self, pid: i32) -> Option<Process> {
        let releaser = self.scan(drop).into_iter().find(|member| member.pid == pid)?;
        self.releasers.push(releaser);
        Some(releaser)
    }

    /// Whether all of ours that are above this releaser do nothing but wait for it.
    pub fn only_waits_for(&self, releaser: Process) -> bool {
        let waiting = waiting_for(releaser);
        procfs::ancestry(releaser.pid).all(|above| waiting.contains(&above) || !self.known.contains(&above))
    }

    /// Whether the releaser may be in the EXIT trap of a shell that a signal has torn away from a command.
    pub fn may_be_interrupted(&self, releaser: Process) -> bool {
        let above = Vec::from_iter(procfs::ancestry(releaser.pid));
        let mut others = self.known.iter().filter(|member| !above.contains(member));
        others.any(|&other| self.roots.iter().any(|&root| shell::may_be_in_foreground(root, other, releaser)))
    }

    /// Those that must end before the lock passes on, parents first.
    fn at_work(&mut self) -> Vec<Process> {
        let spared = self.spared();
        let mut found = self.scan(drop);
        found.retain(|process| !spared.contains(process));
        found
    }

    pub fn has_work(&mut self) -> bool {
        // A scan misses a process only if ids wrap round under it.
        !self.at_work().is_empty() || !self.at_work().is_empty()
    }

    /// Call this at each glance once they have been told to end.
    pub fn has_ended(&mut self) -> bool {
        if !shell::is_interactive(self.roots[0]) {
            return !self.has_work();
        }
        // The shell is spared, but not the rest of its line or loop. It drops that as on Ctrl-C: if it gets INT, and any
        // command that it is waiting for dies of that.
        let at_work = self.at_work();
        let is_next_command = |process: &&Process| {
            !self.told.contains(process)
                && process.stat().is_some_and(|stat| stat.parent == self.roots[0].pid)
        };
        let next_commands = Vec::from_iter(at_work.iter().filter(is_next_command));
        if !next_commands.is_empty() || at_work.is_empty() && self.quiet_since.is_none() {
            for process in [&self.roots[0]].into_iter().chain(next_commands) {
                process.signal(Signal::INT);
            }
        }
        if !at_work.is_empty() {
            self.quiet_since = None;
            return false;
        }
        self.quiet_since.get_or_insert_with(Instant::now).elapsed() >= GLANCE
            && !procfs::is_busy(self.roots[0].pid)
    }

    pub fn terminate(&mut self) -> Vec<i32> {
        let at_work = self.at_work();
        self.told.extend(&at_work);
        sweep::terminate(at_work, |_| false)
    }

    /// The process of `--pid`.
    pub fn process(&self) -> Process {
        self.roots[0]
    }

    /// Makes one pass.
    pub fn kill(&mut self, sweep: &mut Sweep) {
        let spared = self.spared();
        let stop = |process: Process| {
            if !spared.contains(&process) {
                process.signal(Signal::STOP);
            }
        };
        // A process that keeps forking and exiting must be stopped as it is seen.
        let mut found = self.scan(stop);
        found.iter().copied().for_each(stop);
        found.retain(|process| !spared.contains(process));
        sweep.kill(&found);
    }

    /// An interactive shell, and those that only wait for a release and so have stopped their work.
    fn spared(&self) -> Vec<Process> {
        let waiting = self.releasers.iter().flat_map(|&releaser| waiting_for(releaser));
        waiting.chain(Some(self.roots[0]).filter(|&root| shell::is_interactive(root))).collect()
    }

    /// Parents first. `on_found` sees each process that counts by itself as soon as it is found.
    fn scan(&mut self, mut on_found: impl FnMut(Process)) -> Vec<Process> {
        let mut members = self.roots.clone();
        members.retain(|root| !root.has_ended());
        let mut others = HashMap::<i32, Vec<Process>>::new();
        for pid in procfs::numbers_in("/proc") {
            let Some(stat) = procfs::stat(pid) else { continue };
            if stat.born <= self.began || stat.has_ended() || pid == getpid().as_raw_pid() {
                continue;
            }
            let process = Process { pid, born: stat.born };
            if self.known.contains(&process) || self.is_marked(pid) || self.has_variables(pid, &stat) {
                on_found(process);
                members.push(process);
            } else {
                others.entry(stat.parent).or_default().push(process);
            }
        }
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(others.remove(&member.pid).unwrap_or_default());
            next += 1;
        }
        members.sort_by_key(|member| (member.born, member.pid));
        self.known = members.iter().copied().collect();
        members
    }

    fn is_marked(&mut self, pid: i32) -> bool {
        Mark::of(pid).is_some_and(|mark| *self.marks.entry(mark).or_insert_with(|| mark.is_within(self.mark)))
    }

    fn has_variables(&self, pid: i32, stat: &Stat) -> bool {
        let has_token = |variables: Vec<u8>| String::from_utf8_lossy(&variables).contains(&self.token);
        self.group == Some(stat.group) && fs::read(format!("/proc/{pid}/environ")).is_ok_and(has_token)
    }
}

/// A releaser that is still there, and its ancestors up to one with other threads, which may be at work.
fn waiting_for(releaser: Process) -> Vec<Process> {
    if releaser.has_ended() {
        return Vec::new();
    }
    let has_one_thread = |process: &Process| process.stat().is_some_and(|stat| stat.threads == 1);
    let above = procfs::ancestry(releaser.pid).skip(1).take_while(has_one_thread);
    [releaser].into_iter().chain(above).collect()
}
