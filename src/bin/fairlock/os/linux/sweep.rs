//! Ends a set of processes, however it is found.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::procfs::{self, Process};
use super::tree;

/// How long killed processes get to disappear before the operator is told.
const PATIENCE: Duration = Duration::from_secs(2);

/// Sends TERM, but not to the groups that `have_had_it`. Returns the processes that it has reached.
///
/// Give parents first, so that a shell does not see its child die and go on to the next line.
pub fn terminate(mut processes: Vec<Process>, have_had_it: impl Fn(i32) -> bool) -> Vec<i32> {
    processes.retain(|process| {
        process.stat().is_some_and(|stat| have_had_it(stat.group)) || process.signal(Signal::TERM)
    });
    for process in &processes {
        // A stopped process would never act on it.
        process.signal(Signal::CONT);
    }
    processes.into_iter().map(|process| process.pid).collect()
}

/// Kills processes, in as many passes as it takes.
pub struct Sweep {
    began: Instant,
    pause: Duration,
    next_pass: Instant,
    has_complained: bool,
}

impl Sweep {
    pub fn begin() -> Self {
        let began = Instant::now();
        Self { began, pause: Duration::from_millis(1), next_pass: began, has_complained: false }
    }

    pub fn next_pass(&self) -> Instant {
        self.next_pass
    }

    pub fn is_due(&self) -> bool {
        self.next_pass <= Instant::now()
    }

    /// For a process with no event loop.
    pub fn sleep(&self) {
        std::thread::sleep(self.next_pass.saturating_duration_since(Instant::now()));
    }

    /// Makes a pass over our descendants, and returns those that it found.
    pub fn pass_descendants(&mut self, spared: &[Process]) -> Vec<Process> {
        // What is stopped cannot fork, so the walk outruns a fork bomb.
        let found = tree::walk(spared, |process| _ = process.signal(Signal::STOP));
        self.kill(&found);
        found
    }

    /// Give processes that have been stopped, parents first.
    pub fn kill(&mut self, processes: &[Process]) {
        let own_name = procfs::own_id().and_then(procfs::stat).map(|stat| stat.name).unwrap_or_default();
        let (nested, mut others): (Vec<Process>, Vec<_>) =
            processes.iter().rev().partition(|process| process.is_fairlock(&own_name));
        // The kernel continues the stopped members of a group that is orphaned.
        let ties: HashSet<_> = processes.iter().filter_map(ties).flatten().collect();
        others.sort_by_key(|process| ties.contains(&process.pid));
        // These wait for nothing: a child may be unable to end until its parent has, as under a tracer.
        for process in others {
            process.signal(Signal::KILL);
        }
        // A nested run's ticket must not go before its job. It is a subreaper, so its children tell.
        let mut doomed = Vec::new();
        for process in nested {
            if !has_live_child(process, &doomed) {
                doomed.extend(process.signal(Signal::KILL).then_some(process.pid));
            } else if process.is_supervisor() {
                // It has a lease to renew.
                process.signal(Signal::CONT);
            }
        }
        let longest = if self.began.elapsed() < PATIENCE { 20 } else { 500 };
        self.pause = (self.pause * 2).min(Duration::from_millis(longest));
        self.next_pass = Instant::now() + self.pause;
    }

    /// What to tell the operator, once, when the processes that a pass found are overdue.
    pub fn complaint(&mut self, found: &[Process]) -> Option<String> {
        if self.began.elapsed() < PATIENCE || std::mem::replace(&mut self.has_complained, true) {
            return None;
        }
        let pids: Vec<_> = found.iter().take(8).map(|process| format!(" (pid {})", process.pid)).collect();
        Some(format!("part of the job cannot be killed{}; keeping the ticket until it ends", pids.concat()))
    }
}

/// A process and its parent, if the two keep its group from being orphaned.
fn ties(process: &Process) -> Option<[i32; 2]> {
    let own = process.stat()?;
    let parent = procfs::stat(own.parent)?;
    (parent.session == own.session && parent.group != own.group).then_some([process.pid, own.parent])
}

/// Whether a child is still alive, other than the `doomed`.
fn has_live_child(process: Process, doomed: &[i32]) -> bool {
    let before = tree::children_of(process.pid);
    // One that ended just now may have left an orphan to this process.
    !before.iter().all(|pid| doomed.contains(pid) || procfs::has_ended(*pid))
        || tree::children_of(process.pid) != before
}
