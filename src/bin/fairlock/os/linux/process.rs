//! Making processes, and tying them to each other.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, getpid, set_child_subreaper, set_parent_process_death_signal};

pub use crate::os::unix::ending::{end, exit_by_signal, exit_like, exit_now};
pub use crate::os::unix::terminal::is_in_foreground;

/// Gives `None` in the child. The process must have no other thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child can go on as it likes.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Makes this process the parent of any descendant that loses its own.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

pub fn on_death_of_parent(signal: Signal) {
    let _ = set_parent_process_death_signal(Some(signal));
}

pub fn leads_session() -> bool {
    // SAFETY: `getsid` takes no pointer. It gives 0 for a leader outside our PID namespace.
    unsafe { libc::getsid(0) == getpid().as_raw_pid() }
}

/// Lets go of standard input and output, so that the job's pipes close when the job closes them.
pub fn leave_streams() {
    point_at_null([libc::STDIN_FILENO, libc::STDOUT_FILENO]);
}

/// Lets go of every descriptor that the caller handed down. Ours are all closed on `exec`.
pub fn leave_all_descriptors() {
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: this only reads a descriptor's flags.
    point_at_null(open.filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0));
}

/// Has every descriptor but the standard streams close on `exec`, and lets go of standard error.
pub fn pass_on_no_descriptors() {
    // SAFETY: the call takes no pointer, and closes nothing now.
    let is_done =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } == 0;
    if is_done { point_at_null([libc::STDERR_FILENO]) } else { leave_all_descriptors() }
}

/// Our few threads hardly contend, and a heap for each takes time to set up.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

fn point_at_null(descriptors: impl IntoIterator<Item = i32>) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        for fd in descriptors {
            // SAFETY: no value of ours owns these descriptors, and they stay open.
            unsafe { libc::dup2(null.as_raw_fd(), fd) };
        }
    }
}

/// A pipe whose hang-up makes the kernel send CONT to a process. It wakes a stopped front when its supervisor dies.
pub struct DeathAlarm {
    reader: OwnedFd,
    _writer: OwnedFd,
}

impl DeathAlarm {
    pub fn arm(parent: Pid) -> io::Result<Self> {
        let (reader, _writer) = pipe_with(PipeFlags::CLOEXEC)?;
        wake_on_news(&reader, parent)?;
        Ok(Self { reader, _writer })
    }

    /// What the parent must keep open.
    pub fn parents_end(self) -> OwnedFd {
        self.reader
    }

    pub fn disarm(&self) {
        let _ = control(&self.reader, libc::F_SETFL, 0);
    }
}

/// Has the kernel send CONT to `process` when `reader` has data, or its other end is closed.
pub fn wake_on_news(reader: impl AsFd, process: Pid) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    control(&reader, libc::F_SETOWN, process.as_raw_pid())?;
    control(&reader, F_SETSIG, libc::SIGCONT)?;
    control(&reader, libc::F_SETFL, libc::O_ASYNC)
}

fn control(fd: impl AsFd, command: i32, value: i32) -> io::Result<()> {
    // SAFETY: the descriptor is open, and each command used here takes an integer.
    match unsafe { libc::fcntl(fd.as_fd().as_raw_fd(), command, value) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
