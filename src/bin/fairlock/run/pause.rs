//! A job that is kept still while its service is silent.
//!
//! The tree is still before the lease runs out, and is continued only under a new guard for the same ticket.

use std::time::{Duration, Instant};

use super::enclose::NestedRuns;
use super::grant::Grant;
use crate::os::channel::{Channel, Listener};
use crate::os::pause::{Pause, Progress};

/// How often to look whether something has continued a part of the tree.
const GLANCE: Duration = Duration::from_millis(50);

/// Says to an enclosing run that this one has no lease, and so may be paused along with its job.
pub struct Pausable {
    _listener: Listener,
}

impl Pausable {
    pub fn announce() -> Option<Self> {
        Listener::bind(&socket_name(rustix::process::getpid().as_raw_pid()))
            .ok()
            .map(|_listener| Self { _listener })
    }
}

fn socket_name(supervisor: i32) -> String {
    format!("fairlock/pausable/{supervisor}")
}

fn is_pausable(supervisor: i32) -> bool {
    let channel = Channel::connect(&socket_name(supervisor));
    channel.ok().and_then(|channel| channel.peer()).is_some_and(|(_, pid)| pid == supervisor)
}

pub struct Paused {
    tree: Pause,
    pub since: Instant,
    is_still: bool,
    /// Whether the lease was still running when this began.
    is_timely: bool,
}

impl Paused {
    pub fn begin(tree: Pause, grant: &Grant) -> Self {
        Self { tree, since: Instant::now(), is_still: false, is_timely: !grant.is_lost() }
    }

    /// Stops whatever runs. Fails, with the reason, if the tree cannot be kept still.
    pub fn keep_still(&mut self, grant: &Grant, nested: &NestedRuns) -> Result<(), String> {
        let progress = self.tree.pass();
        let was_still = std::mem::replace(&mut self.is_still, progress == Progress::Still);
        // After a suspend the lease is over already, and stopping is as quick as killing.
        let has_time = grant.lease().is_some_and(|lease| !lease.until_kill().is_zero())
            || !self.is_timely && self.since.elapsed() < GLANCE * 4;
        match progress {
            Progress::Refused(pid) => Err(format!("its process {pid} may not be signalled")),
            Progress::Moving if has_time => Ok(()),
            Progress::Moving if was_still => Err("something has continued it".into()),
            Progress::Moving => Err("it did not stop in time".into()),
            Progress::Still if !nested.are_among(&self.tree.pids()) => {
                Err("a nested run is not among its processes".into())
            }
            Progress::Still if was_still => Ok(()),
            Progress::Still if !self.tree.supervisors().all(is_pausable) => {
                Err("a nested run has a lease of its own".into())
            }
            Progress::Still => Ok(()),
        }
    }

    /// How long until [`keep_still`](Self::keep_still) is due.
    pub fn nap(&self) -> Duration {
        if self.is_still { GLANCE } else { Duration::from_millis(1) }
    }

    pub fn resume(&mut self) {
        self.tree.resume();
    }
}
