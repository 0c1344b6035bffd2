//! What `fairlock flock` needs of the system besides its descriptor.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Whether the system has no process, thread, descriptor or memory to spare just now.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

pub fn is_out_of_locks(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOLCK)
}

/// Replaces this process, and returns only if it cannot.
pub fn become_command(command: &mut Command) -> io::Error {
    command.exec()
}
