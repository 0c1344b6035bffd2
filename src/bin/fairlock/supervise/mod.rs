//! The processes of a run, arranged so that the job never runs on beside the next holder.
//!
//! ```text
//! front             what the user started; in the caller's process group
//! `- supervisor     owns the ticket; in a session of its own
//!    |- job         in the caller's process group; waits at a gate until the lock is held
//!    `- witness     in the same group; see [`crate::relay`]
//! ```
//!
//! The front and the supervisor are both subreapers, so whichever of them survives inherits the whole tree.
//! Both forks happen before any thread exists. The job is forked first of all and only later becomes the
//! command, so it has everything as the caller left it, and misses no signal that is sent to the group.

mod front;
mod job;
mod message;
mod probe;
mod reporter;
mod screen;
mod supervisor;

use std::ffi::OsString;
use std::io;

pub use front::{Front, Orphaned};
use job::Job;
pub use message::TicketId;
pub use probe::Prober;
pub use reporter::Reporter;
use rustix::process::{Signal, getpid, setsid};
pub use supervisor::{Forked, Supervisor};

use crate::exit::Failure;
use crate::os::caller::Caller;
use crate::os::channel::Channel;
use crate::os::process::{self, DeathAlarm, fork};
use crate::os::signals::{self, Inbox, Mask, STOPPING};
use crate::os::tree;
use crate::relay::Relay;

pub enum Role {
    Front(Front),
    Supervisor(Forked),
}

/// Forks the supervisor and the job, and returns in the front and in the supervisor.
///
/// The process must have no other thread.
pub fn split(caller: Caller, argv: &[OsString], live_line: bool) -> Result<Role, Failure> {
    try_split(caller, argv, live_line).map_err(|error| Failure::io("start the supervisor", error))
}

fn try_split(caller: Caller, argv: &[OsString], live_line: bool) -> io::Result<Role> {
    let stopping = STOPPING.into_iter().filter(|&signal| !signals::is_ignored(signal));
    let inbox =
        Inbox::open(&Mask::of(signals::for_programs()).with(stopping).with([libc::SIGCHLD, libc::SIGCONT]))?;
    let front = getpid();
    let strangers = tree::present_children();
    process::adopt_orphans()?;
    let (front_link, link) = Channel::pair()?;
    // Each of the two must end the tree when the other dies, even if it was stopped.
    let alarm = DeathAlarm::arm(front)?;
    if let Some(supervisor) = fork()? {
        let front =
            Front::new(caller, supervisor, front_link, inbox, alarm.parents_end(), strangers, live_line);
        return Ok(Role::Front(front));
    }
    process::on_death_of_parent(Signal::CONT);
    drop(front_link);
    let supervisor = getpid();
    process::adopt_orphans()?;
    let (gate, jobs_end) = std::os::unix::net::UnixStream::pair()?;
    let Some(pid) = fork()? else {
        drop((link, inbox, alarm, gate));
        job::wait_and_become(argv, caller, supervisor, jobs_end)
    };
    let relay = Relay::prepare()?();
    // In another session we are out of reach of the terminal and of signals to the group, and do not count
    // when the kernel asks whether the job's group is orphaned.
    setsid()?;
    Ok(Role::Supervisor(Forked { caller, front, link, inbox, alarm, job: Job::new(pid, gate), relay }))
}
