//! The processes of a run, arranged so that the job never runs on beside the next holder.
//!
//! ```text
//! front             what the user started; in the caller's process group
//! `- supervisor     owns the ticket; in a session of its own
//!    `- job         in the caller's process group; waits at a gate until the lock is held
//! ```
//!
//! The front and the supervisor are both subreapers, so whichever of them survives inherits the whole tree.
//! Both forks happen before any thread exists. The job is forked first of all and only later becomes the
//! command, so it has everything as the caller left it, and misses no signal that is sent to the group.
//!
//! This module holds all of the command's calls that are particular to Linux.

#[cfg(not(target_os = "linux"))]
compile_error!("the fairlock command needs Linux; for the library alone, turn the `cli` feature off");

mod caller;
pub mod channel;
mod front;
mod job;
mod message;
mod screen;
mod signals;
mod supervisor;
pub mod tree;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use caller::Caller;
use channel::Channel;
pub use front::{Front, Orphaned};
use job::Job;
pub use message::TicketId;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, getpid, set_child_subreaper, setsid};
use signals::Inbox;
pub use supervisor::{Prober, Reporter, Supervisor};

use crate::exit::Failure;

/// How a run ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    /// Death by INT, which is how a shell knows to stop its loop.
    Interrupted,
}

impl Exit {
    pub fn by_signal(signal: i32) -> Self {
        if signal == libc::SIGINT { Self::Interrupted } else { Self::Code(128 + signal as u8) }
    }

    /// Ends the process at once. Whatever must be released has been.
    pub fn now(self) -> ! {
        let code = match self {
            Self::Code(code) => code.into(),
            Self::Interrupted => {
                signals::die_by(libc::SIGINT);
                128 + libc::SIGINT
            }
        };
        // SAFETY: `_exit` takes no pointer and does not return.
        unsafe { libc::_exit(code) }
    }
}

pub enum Role {
    Front(Front),
    Supervisor(Seed),
}

/// The supervisor's side of the fork, before it has a runtime.
pub struct Seed {
    caller: Caller,
    front: Pid,
    link: Channel,
    inbox: Inbox,
    alarm: Alarm,
    job: Job,
}

/// Forks the supervisor and the job, and returns in the front and in the supervisor.
///
/// The process must have no other thread.
pub fn split(argv: &[OsString], live_line: bool) -> Result<Role, Failure> {
    try_split(argv, live_line).map_err(|error| Failure::io("start the supervisor", error))
}

fn try_split(argv: &[OsString], live_line: bool) -> io::Result<Role> {
    let (caller, inbox) = Caller::take_signals()?;
    let front = getpid();
    let strangers = tree::present_children();
    set_child_subreaper(Some(front))?;
    let (front_link, link) = Channel::pair()?;
    let alarm = Alarm::arm(front)?;
    if let Some(supervisor) = fork()? {
        let front = Front::new(caller, supervisor, front_link, inbox, alarm.bell, strangers, live_line);
        return Ok(Role::Front(front));
    }
    drop(front_link);
    let supervisor = getpid();
    set_child_subreaper(Some(supervisor))?;
    let (gate, latch) = pipe_with(PipeFlags::CLOEXEC)?;
    let Some(pid) = fork()? else {
        drop((link, inbox, alarm, latch));
        job::wait_and_become(argv, &caller, supervisor, gate)
    };
    // In another session we are out of reach of the terminal and of signals to the group, and do not count
    // when the kernel asks whether the job's group is orphaned.
    setsid()?;
    Ok(Role::Supervisor(Seed { caller, front, link, inbox, alarm, job: Job::new(pid, latch) }))
}

fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child can go on as it likes.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Lets go of standard input and output, so that the job's pipes close when the job closes them.
fn leave_streams() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
    }
}

/// A pipe whose hang-up makes the kernel send CONT to the front, which must end the tree when the supervisor
/// dies even if it was stopped.
struct Alarm {
    bell: OwnedFd,
    _wire: OwnedFd,
}

impl Alarm {
    const F_SETSIG: i32 = 10;

    fn arm(front: Pid) -> io::Result<Self> {
        let (bell, _wire) = pipe_with(PipeFlags::CLOEXEC)?;
        control(&bell, libc::F_SETOWN, front.as_raw_pid())?;
        control(&bell, Self::F_SETSIG, libc::SIGCONT)?;
        control(&bell, libc::F_SETFL, libc::O_ASYNC)?;
        Ok(Self { bell, _wire })
    }

    fn disarm(&self) {
        let _ = control(&self.bell, libc::F_SETFL, 0);
    }
}

fn control(fd: impl AsFd, command: i32, value: i32) -> io::Result<()> {
    // SAFETY: the descriptor is open, and each command used here takes an integer.
    match unsafe { libc::fcntl(fd.as_fd().as_raw_fd(), command, value) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
