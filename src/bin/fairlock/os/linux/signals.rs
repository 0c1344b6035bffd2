//! Sending and receiving signals. There are no handlers: signals are blocked, and read from a descriptor.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub use crate::os::unix::mask::{ENDING, Mask, die_by, is_ignored, set_ignored};

/// The signals of job control that stop a process.
pub const STOPPING: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// The signals that a process ignores unless it has a handler.
pub const HARMLESS: [i32; 2] = [libc::SIGURG, libc::SIGWINCH];

/// The signals that are meant for a program, and so for the job. The rest are about our own processes.
pub fn for_programs() -> impl Iterator<Item = i32> {
    use libc::{SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGUSR1, SIGUSR2, SIGVTALRM};
    let others = [SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGUSR1, SIGUSR2, SIGVTALRM];
    ENDING.into_iter().chain(HARMLESS).chain(others).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

pub fn is_for_program(signal: i32) -> bool {
    for_programs().any(|other| other == signal)
}

/// Starts a program with no environment, able to catch all of [`for_programs`], and with [`STOPPING`] blocked.
/// `socket` is its input and output. The standard library could do that only by a fork, which takes longer.
pub fn start_hearing_all(argv: impl Iterator<Item = String>, socket: BorrowedFd<'_>) -> Option<Pid> {
    let argv = Vec::from_iter(argv.flat_map(CString::new));
    let words = Vec::from_iter(argv.iter().map(|word| word.as_ptr().cast_mut()).chain([null_mut()]));
    let flags = libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
    // SAFETY: both structures are initialised before use, both lists end in null, and all outlive the calls.
    unsafe {
        let (mut actions, mut setup, mut pid) = (std::mem::zeroed(), std::mem::zeroed(), 0);
        let results = [
            libc::posix_spawn_file_actions_init(&mut actions),
            libc::posix_spawn_file_actions_adddup2(&mut actions, socket.as_raw_fd(), 0),
            libc::posix_spawn_file_actions_adddup2(&mut actions, socket.as_raw_fd(), 1),
            libc::posix_spawn_file_actions_addopen(&mut actions, 2, c"/dev/null".as_ptr(), libc::O_WRONLY, 0),
            libc::posix_spawnattr_init(&mut setup),
            libc::posix_spawnattr_setsigdefault(&mut setup, &Mask::of(for_programs()).0),
            libc::posix_spawnattr_setsigmask(&mut setup, &Mask::of(STOPPING).0),
            libc::posix_spawnattr_setflags(&mut setup, flags as libc::c_short),
        ];
        let has_started = results.iter().all(|&result| result == 0)
            && libc::posix_spawn(&mut pid, words[0], &actions, &setup, words.as_ptr(), &null_mut()) == 0;
        libc::posix_spawn_file_actions_destroy(&mut actions);
        libc::posix_spawnattr_destroy(&mut setup);
        Pid::from_raw(pid).filter(|_| has_started)
    }
}

/// The process must be one whose id cannot have been reused: ourselves, our parent or an unreaped child.
pub fn send(pid: Pid, signal: i32) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid.as_raw_pid(), signal) };
}

/// Like [`send`], but to the whole group if the process leads one.
pub fn send_to_group(pid: Pid, signal: i32) {
    let leads = group_of(pid) == pid.as_raw_pid();
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(if leads { -pid.as_raw_pid() } else { pid.as_raw_pid() }, signal) };
}

/// It is 0 for a group outside our PID namespace.
pub fn group_of(pid: Pid) -> i32 {
    // SAFETY: `getpgid` takes no pointer.
    unsafe { libc::getpgid(pid.as_raw_pid()) }
}

/// Like [`send`], but marked as queued, so that a nested run can tell it from a signal to the whole tree.
pub fn forward(pid: Pid, signal: i32) {
    let value = libc::sigval { sival_ptr: null_mut() };
    // SAFETY: the pointer in the value is only carried, never followed.
    if unsafe { libc::sigqueue(pid.as_raw_pid(), signal, value) } != 0 {
        send(pid, signal);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caught {
    pub signal: i32,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The kernel sent it to the whole process group, so the job has it too unless it has left that.
    Terminal,
    /// This process sent it with `kill`.
    Process(i32),
    Other,
}

/// Delivers blocked signals to whichever process reads it.
pub struct Inbox(pub OwnedFd);

impl Inbox {
    /// Blocks the signals too.
    pub fn open(mask: &Mask) -> io::Result<Self> {
        mask.block();
        // SAFETY: the set is initialised, and a descriptor that is returned is new and ours.
        unsafe {
            match libc::signalfd(-1, &mask.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    pub fn next(&self) -> Option<Caught> {
        let mut info = MaybeUninit::<libc::signalfd_siginfo>::zeroed();
        // SAFETY: the buffer has the size given, and any bytes are a valid value.
        let info = unsafe {
            let read = libc::read(self.as_raw_fd(), info.as_mut_ptr().cast(), size_of_val(&info));
            (read > 0).then(|| info.assume_init())?
        };
        let signal = info.ssi_signo as i32;
        let origin = match info.ssi_code {
            // These come from timers, which outlive exec.
            _ if [libc::SIGALRM, libc::SIGPROF, libc::SIGVTALRM].contains(&signal) && info.ssi_pid == 0 => {
                Origin::Other
            }
            libc::SI_KERNEL => Origin::Terminal,
            libc::SI_USER => Origin::Process(info.ssi_pid as i32),
            _ => Origin::Other,
        };
        Some(Caught { signal, origin })
    }
}

impl AsRawFd for Inbox {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
