//! What the caller handed down.

use std::ffi::OsStr;
use std::process::Command;

use crate::os::unix::mask;

#[derive(Clone, Copy)]
pub struct Caller;

impl Caller {
    /// Call this first of all.
    pub fn note() -> Self {
        // Or the kernel would throw a child's exit status away.
        mask::set_ignored(libc::SIGCHLD, false);
        Self
    }

    /// The one way in which a user's command is started.
    pub fn command(self, argv: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        command
    }
}
