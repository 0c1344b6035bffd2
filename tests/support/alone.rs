//! Running one test of this program in another process.

use std::process::{Command, Stdio};

use super::spawn_bound;

const ALONE: &str = "FAIRLOCK_TEST_ALONE";

/// The whole name of the calling test, which the harness has given to its thread.
pub fn this_test() -> String {
    std::thread::current().name().expect("call this on the test's own thread").into()
}

/// A command that runs the test with this name, and no other.
pub fn rerun(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("find this program"));
    command.args(["--exact", test, "--include-ignored", "--nocapture"]);
    command
}

/// Runs the body of the calling test in a process that has no other test in it.
pub fn alone(body: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        return body();
    }
    let mut command = rerun(&this_test());
    command.env(ALONE, "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_bound(command).wait_with_output().expect("wait for the test");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"));
}
