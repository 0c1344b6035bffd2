//! Stops this process's descendants, and continues them as they were.

use rustix::process::{Pid, Signal, getpid};

use super::channel::{Channel, Listener};
use super::procfs::{self, Process};
use super::tree;
use crate::job::Stillness;

/// Says to an enclosing run that this one has no lease, and so may be paused along with its job.
pub struct Pausable {
    _listener: Listener,
}

impl Pausable {
    pub fn announce() -> Option<Self> {
        let listener = Listener::bind(&socket_name(getpid().as_raw_pid())).ok()?;
        Some(Self { _listener: listener })
    }
}

fn socket_name(supervisor: i32) -> String {
    format!("fairlock/pausable/{supervisor}")
}

fn has_lease(process: &Process) -> bool {
    let announcer = || Channel::connect(&socket_name(process.pid)).ok()?.peer();
    process.is_supervisor() && announcer().is_none_or(|peer| peer.pid != process.pid)
}

pub(super) struct Pause {
    spared: Option<Process>,
    /// Parents first. Those that were stopped already are not among them, and so stay stopped.
    stopped: Vec<Process>,
    tree: Vec<Process>,
}

impl Pause {
    /// The child to spare must be none of the job.
    pub fn sparing(child: Option<Pid>) -> Self {
        let spared = child.and_then(|child| Process::with_id(child.as_raw_pid()));
        Self { spared, stopped: Vec::new(), tree: Vec::new() }
    }

    /// Stops whatever is not stopped.
    pub fn pass(&mut self) -> Stillness {
        let mut is_moving = false;
        let mut refused = None;
        let tree = tree::walk(self.spared.as_slice(), |process| {
            let states: Vec<_> = procfs::thread_states(process.pid).collect();
            if states.iter().all(|state| b"TZX".contains(state)) {
                return;
            }
            if !process.signal(Signal::STOP) && !procfs::has_ended(process.pid) {
                refused = Some(process.pid);
            }
            // One that is in the kernel with STOP pending, such as the parent of a vfork, runs no more.
            is_moving |= states.iter().any(|state| b"RS".contains(state));
            if !self.stopped.contains(&process) {
                is_moving = true;
                self.stopped.push(process);
            }
        });
        // A walk can miss a process that is being adopted, but not twice.
        let is_same = std::mem::replace(&mut self.tree, tree) == self.tree;
        if let Some(pid) = refused {
            Stillness::Impossible(format!("its process {pid} may not be signalled"))
        } else if !is_same && self.tree.iter().any(has_lease) {
            Stillness::Impossible("a nested run has a lease of its own".into())
        } else if is_moving || !is_same {
            Stillness::Moving
        } else {
            Stillness::Still(self.tree.iter().map(|process| process.pid).collect())
        }
    }

    /// Children first, so that no parent finds one stopped.
    pub fn resume(self) {
        for process in self.stopped.into_iter().rev() {
            process.signal(Signal::CONT);
        }
    }
}
