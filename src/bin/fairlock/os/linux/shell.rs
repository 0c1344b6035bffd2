//! What can be seen of a shell from outside.

use std::fs;

use super::procfs::{Process, Stat};

const SHELLS: [&str; 12] =
    ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "yash", "csh", "tcsh", "fish", "nu"];
/// The options of those shells that take a value.
const WITH_VALUE: [&str; 6] = ["-o", "+o", "-O", "+O", "--rcfile", "--init-file"];

/// The arguments of a process, if it is a shell.
fn arguments(process: Process) -> Option<Vec<String>> {
    let line = fs::read(format!("/proc/{}/cmdline", process.pid)).ok()?;
    let line = String::from_utf8_lossy(&line);
    let mut words = line.split_terminator('\0');
    let program = words.next()?.rsplit('/').next()?.trim_start_matches('-');
    SHELLS.contains(&program).then(|| words.map(String::from).collect())
}

fn ignores(stat: &Stat, signal: i32) -> bool {
    stat.ignored & (1 << (signal - 1)) != 0
}

/// A shell with no script, which was told to be interactive or has taken up job control.
pub fn is_interactive(process: Process) -> bool {
    let Some(arguments) = arguments(process) else { return false };
    let mut words = arguments.iter();
    let mut was_told = false;
    while let Some(word) = words.next() {
        if WITH_VALUE.contains(&word.as_str()) {
            words.next();
        } else if !word.starts_with(['-', '+']) {
            return false;
        }
        was_told |= !word.starts_with("--") && word.contains('i');
    }
    was_told || process.stat().is_some_and(|stat| stat.group == process.pid && ignores(&stat, libc::SIGTTOU))
}

/// Whether `child` may be a command that `shell` was waiting for when a signal sent it to its EXIT trap, in which
/// `trapped` now runs. A command that was started with `&` ignores INT, unless it has changed that.
pub fn may_be_in_foreground(shell: Process, child: Process, trapped: Process) -> bool {
    let (Some(own), Some(parent)) = (child.stat(), shell.stat()) else { return false };
    let is_in_background = ignores(&own, libc::SIGINT) && !ignores(&parent, libc::SIGINT);
    let stream =
        |process: Process, number: i32| fs::read_link(format!("/proc/{}/fd/{number}", process.pid)).ok();
    let input = stream(child, 0).filter(|input| input.as_os_str().as_encoded_bytes().starts_with(b"pipe:"));
    let reads_the_trap = input.is_some() && (input == stream(trapped, 1) || input == stream(trapped, 2));
    own.parent == shell.pid
        && own.group == parent.group
        && !is_in_background
        && !reads_the_trap
        && arguments(shell).is_some()
}
