//! Stops this process's descendants, and continues them as they were.

use rustix::process::{Pid, Signal};

use super::tree::{self, Process};

pub struct Pause {
    spared: Option<Process>,
    /// Parents first. Those that were stopped already are not among them, and so stay stopped.
    stopped: Vec<Process>,
    tree: Vec<Process>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// No process of the tree can run.
    Still,
    Moving,
    /// This process may not be signalled.
    Refused(i32),
}

impl Pause {
    /// The child to spare must be none of the job.
    pub fn sparing(child: Option<Pid>) -> Self {
        Self { spared: child.and_then(Process::child), stopped: Vec::new(), tree: Vec::new() }
    }

    /// Stops whatever is not stopped.
    pub fn pass(&mut self) -> Progress {
        let mut progress = Progress::Still;
        let tree = tree::walk(self.spared.as_slice(), |process| {
            let states: Vec<_> = tree::thread_states(process.pid).collect();
            if states.iter().all(|state| b"TZX".contains(state)) {
                return;
            }
            let is_new = !self.stopped.contains(&process);
            if !process.signal(Signal::STOP) && !tree::has_ended(process.pid) {
                progress = Progress::Refused(process.pid);
            } else if progress == Progress::Still
                && (is_new || states.iter().any(|state| b"RS".contains(state)))
            {
                // One that is in the kernel with STOP pending, such as the parent of a vfork, runs no more.
                progress = Progress::Moving;
            }
            self.stopped.extend(is_new.then_some(process));
        });
        // A walk can miss a process that is being adopted, but not twice.
        let is_same = std::mem::replace(&mut self.tree, tree) == self.tree;
        if progress == Progress::Still && !is_same { Progress::Moving } else { progress }
    }

    /// The processes that the last pass found.
    pub fn pids(&self) -> Vec<i32> {
        self.tree.iter().map(|process| process.pid).collect()
    }

    /// Those of them that supervise a nested run.
    pub fn supervisors(&self) -> impl Iterator<Item = i32> {
        self.tree.iter().filter(|process| process.is_supervisor()).map(|process| process.pid)
    }

    /// Children first, so that no parent finds one stopped.
    pub fn resume(&mut self) {
        self.stopped.drain(..).rev().for_each(|process| _ = process.signal(Signal::CONT));
    }
}
