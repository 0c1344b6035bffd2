//! What the caller handed down, which the job gets unchanged although we need it otherwise.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::signals::{self, Mask};

static PIPE_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main`, Rust ignores PIPE and opens /dev/null on closed standard streams. This runs before that.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = look_before_main;

extern "C" fn look_before_main() {
    PIPE_IGNORED.store(signals::is_ignored(libc::SIGPIPE), Relaxed);
    for (fd, closed) in (0..).zip(&STREAM_CLOSED) {
        // SAFETY: this only asks whether a descriptor is open.
        closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } == -1, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub(super) mask: Mask,
    /// It is 0 if that is outside our PID namespace.
    pub(super) parent: i32,
    child_ignored: bool,
}

impl Caller {
    /// Call this first of all.
    pub fn note() -> Self {
        let child_ignored = signals::is_ignored(libc::SIGCHLD);
        // Or the kernel would throw a child's exit status away.
        signals::set_ignored(libc::SIGCHLD, false);
        // A write past the limit on file size is then an error like any other.
        let mask = Mask::of([libc::SIGXFSZ]).block();
        Self { mask, parent: std::os::unix::process::parent_id().cast_signed(), child_ignored }
    }

    /// As flock(1) starts its command.
    pub fn with_child_signal(self) -> Self {
        Self { child_ignored: false, ..self }
    }

    pub fn had_closed(self, fd: i32) -> bool {
        STREAM_CLOSED.get(fd as usize).is_some_and(|closed| closed.load(Relaxed))
    }

    /// The one way in which a user's command is started: as the caller would have, with `execvp`.
    pub fn command(self, argv: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        // SAFETY: the closure makes only system calls that are safe after a fork, and does not allocate.
        unsafe {
            command.pre_exec(move || {
                signals::set_ignored(libc::SIGPIPE, PIPE_IGNORED.load(Relaxed));
                signals::set_ignored(libc::SIGCHLD, self.child_ignored);
                self.mask.apply();
                Ok(())
            });
        }
        command
    }

    /// Has the standard streams that the caller had closed close again at exec.
    pub fn restore_streams(&self) {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        for (stream, _) in streams.into_iter().zip(&STREAM_CLOSED).filter(|(_, closed)| closed.load(Relaxed))
        {
            let _ = rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::CLOEXEC);
        }
    }
}
