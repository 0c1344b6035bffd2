//! The operator's subcommands on the real binary. `fairlock run` has a suite of its own.

#![cfg(feature = "cli")]

mod fence;
mod input;
mod queue;

use std::process::{Command, Output, Stdio};

fn fairlock(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairlock"));
    command.args(args).env_remove("FAIRLOCK_URL").env_remove("FAIRLOCK_HELD").stdin(Stdio::null());
    command
}

/// Runs the command, checks its exit code, and returns its standard output and error.
#[track_caller]
fn expect(code: i32, args: &[&str]) -> (String, String) {
    let Output { status, stdout, stderr } = fairlock(args).output().unwrap();
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
    assert_eq!(status.code(), Some(code), "{args:?}\n{stdout}{stderr}");
    (stdout, stderr)
}
