//! The processes of a hold, arranged so that work never runs on beside the next holder.
//!
//! ```text
//! front                what the user started; in the caller's process group
//! `- guard             a shell, in a session of its own; see [`guard`]
//!    `- supervisor     owns the ticket; in a session of its own
//!       |- job         in the caller's process group; waits at a gate until the lock is held
//!       `- witness     in the same group; see [`super::relay`]
//! ```
//!
//! The first three are subreapers, so whichever of them survives inherits the whole tree. All forks happen before any
//! thread exists. The job is forked at the start and only later becomes the command, so it has everything as the
//! caller left it, and misses no signal that is sent to the group.
//!
//! Once `fairlock acquire` has its lock, only the guard and the supervisor are left. The supervisor is then the keeper.

mod command_job;
mod front;
mod gate;
pub mod guard;
mod kept_job;
mod message;
mod owner;
mod probe;
mod reporter;
mod supervisor;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::{getpid, setsid};

pub use self::command_job::CommandJob;
pub use self::front::{Front, Orphaned};
use self::gate::Gate;
use self::guard::Guard;
pub use self::kept_job::KeptJob;
pub use self::message::TicketId;
pub use self::owner::Owner;
pub use self::probe::Prober;
pub use self::reporter::Reporter;
pub use self::supervisor::{Forked, Supervisor};
use super::caller::Caller;
use super::channel::Channel;
use super::process::{self, DeathAlarm, fork};
use super::relay::Relay;
use super::signals::{self, Inbox, Mask, STOPPING};
use super::tree;
use crate::exit::Failure;

pub enum Role {
    Front(Front),
    Supervisor(Forked),
}

/// Forks the other processes, and returns in the front and in the supervisor.
///
/// The process must have no other thread.
pub fn split(caller: Caller, argv: &[OsString], live_line: bool) -> Result<Role, Failure> {
    let program = guard::open_program()?;
    process::use_one_heap();
    try_split(caller, argv, live_line, program).map_err(|error| Failure::io("start the supervisor", error))
}

fn try_split(caller: Caller, argv: &[OsString], live_line: bool, program: OwnedFd) -> io::Result<Role> {
    let stopping = STOPPING.into_iter().filter(|&signal| !signals::is_ignored(signal));
    let inbox =
        Inbox::open(&Mask::of(signals::for_programs()).with(stopping).with([libc::SIGCHLD, libc::SIGCONT]))?;
    let front = getpid();
    let strangers = tree::present_children();
    process::adopt_orphans()?;
    let (front_link, link) = Channel::pair()?;
    let (safe, slot) = Channel::pair()?;
    let alarm = DeathAlarm::arm(front)?;
    if let Some(guard) = fork()? {
        let kept = front::Kept { alarm: alarm.parents_end(), _safe: safe };
        return Ok(Role::Front(Front::new(caller, guard, front_link, inbox, kept, strangers, live_line)));
    }

    drop(front_link);
    let guard = getpid();
    process::adopt_orphans()?;
    let (guards_end, lifeline) = UnixStream::pair()?;
    if fork()?.is_some() {
        guard::stand(program, safe, guards_end);
    }

    drop((program, safe, guards_end));
    let guard = Guard::new(guard, slot);
    let supervisor = getpid();
    link.send(&supervisor.as_raw_pid(), &[])?;
    process::adopt_orphans()?;
    let (gate, jobs_end) = UnixStream::pair()?;
    let Some(pid) = fork()? else {
        drop((link, inbox, alarm, gate, lifeline));
        gate::wait_and_become(argv, caller, supervisor, jobs_end)
    };
    let relay = Relay::prepare()?();
    // In another session we are out of reach of the terminal and of signals to the group, and do not count
    // when the kernel asks whether the job's group is orphaned.
    setsid()?;
    let job = Gate::new(pid, gate);
    Ok(Role::Supervisor(Forked { caller, front, link, inbox, alarm, guard, lifeline, job, relay }))
}
