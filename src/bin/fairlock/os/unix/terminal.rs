//! The terminal on standard error.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::stderr;
use rustix::termios::{self, LocalModes};

/// Whether our group is in the foreground of the terminal on standard error.
pub fn is_in_foreground() -> bool {
    // SAFETY: neither call takes a pointer. Both give 0 for a group outside our PID namespace.
    unsafe { libc::tcgetpgrp(libc::STDERR_FILENO) == libc::getpgrp() }
}

/// Whether we are in the foreground, and no pager or editor of the same pipeline has the screen.
pub fn is_ours() -> bool {
    is_in_foreground()
        && termios::tcgetattr(stderr()).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}

/// Whether a line can be written now with no wait, or will fail at once.
pub fn is_writable() -> bool {
    poll(&mut [PollFd::new(&stderr(), PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}
