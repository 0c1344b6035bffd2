//! What the caller handed down.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::os::unix::mask::{self, Mask};

#[derive(Clone, Copy)]
pub struct Caller {
    mask: Mask,
}

impl Caller {
    /// Call this first of all.
    pub fn note() -> Self {
        // Or the kernel would throw a child's exit status away.
        mask::set_ignored(libc::SIGCHLD, false);
        Self { mask: Mask::of([]).block() }
    }

    /// The one way in which a user's command is started.
    pub fn command(self, argv: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        // The library's threads, which start readiness checks, have every signal blocked.
        let restore_mask = move || {
            self.mask.apply();
            Ok(())
        };
        // SAFETY: the closure makes one system call, and does not allocate.
        unsafe { command.pre_exec(restore_mask) };
        command
    }
}
