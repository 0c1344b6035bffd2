//! Starting a user's command.

use std::ffi::OsStr;
use std::os::windows::process::CommandExt;
use std::process::Command;

use super::{program, terminal};

#[derive(Clone, Copy)]
pub struct Caller;

impl Caller {
    /// Call this first of all.
    pub fn note() -> Self {
        terminal::allow_escapes();
        Self
    }

    /// The one way in which a user's command is started. Each argument is quoted so that the program gets it unchanged.
    pub fn command(self, argv: &[impl AsRef<OsStr>]) -> Command {
        let argv = Vec::from_iter(argv.iter().map(AsRef::as_ref));
        let mut command = Command::new(program::find(argv[0]).unwrap_or(argv[0].into()));
        match argv[1..] {
            // cmd has rules of its own. With /s it takes off the outer quotes, and leaves the rest alone.
            [ref options @ .., text] if options == program::SHELL_OPTIONS => {
                let quoted = ["\"".as_ref(), text, "\"".as_ref()].join(OsStr::new(""));
                command.args(options).raw_arg(quoted)
            }
            ref arguments => command.args(arguments),
        };
        command
    }
}
