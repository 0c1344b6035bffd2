//! What the caller handed down, which the job gets unchanged although we need it otherwise.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::signals::{self, ENDING, Inbox, Mask, STOPPING};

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
    pub mask: Mask,
    child_ignored: bool,
}

impl Caller {
    /// Blocks the signals that we act on. One that the caller ignores, as under `nohup`, stays ignored.
    pub fn take_signals() -> io::Result<(Self, Inbox)> {
        let child_ignored = signals::is_ignored(libc::SIGCHLD);
        if child_ignored {
            // Or the kernel would throw the job's exit status away.
            signals::set_ignored(libc::SIGCHLD, false);
        }
        let heeded = ENDING.into_iter().chain(STOPPING).filter(|&signal| !signals::is_ignored(signal));
        let taken = Mask::of(heeded).with([libc::SIGCHLD, libc::SIGCONT]);
        Ok((Self { mask: taken.block(), child_ignored }, Inbox::open(&taken)?))
    }

    /// Safe between fork and exec.
    pub fn restore_signals(&self) {
        signals::set_ignored(libc::SIGPIPE, PIPE_IGNORED.load(Relaxed));
        signals::set_ignored(libc::SIGCHLD, self.child_ignored);
        self.mask.apply();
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
