//! `fairlock fence`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use super::{expect, fairlock};
use crate::fence_gate::is_locked;
use crate::support::{scratch_dir, signal, spawn_bound};

#[test]
fn a_lower_fence_is_refused_and_its_command_never_runs() {
    let directory = scratch_dir();
    let gate = directory.path().join("gate");
    let gate = gate.to_str().unwrap();
    assert_eq!(expect(0, &["fence", gate, "7", "echo", "-n", "--url"]).0, "--url");
    expect(3, &["fence", gate, "7", "--", "sh", "-c", "exit 3"]);
    assert_eq!(expect(76, &["fence", gate, "6", "echo", "ran"]).0, "");
    expect(127, &["fence", gate, "8", "/nonexistent/program"]);
    expect(126, &["fence", gate, "8", gate]);
    expect(137, &["fence", gate, "8", "sh", "-c", "kill -9 $$"]);
    expect(64, &["fence", gate, "", "true"]);
}

#[test]
fn a_damaged_gate_is_an_error_and_is_kept() {
    let directory = scratch_dir();
    let gate = directory.path().join("gate");
    std::fs::write(&gate, "my notes").unwrap();
    assert_eq!(expect(74, &["fence", gate.to_str().unwrap(), "1", "echo", "ran"]).0, "");
    assert_eq!(std::fs::read_to_string(&gate).unwrap(), "my notes");
}

/// Starts a fenced script, and waits for its first line.
fn admitted(gate: &str, script: &str) -> Child {
    let mut command = fairlock(&["fence", gate, "1", "sh", "-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = spawn_bound(command);
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    child
}

#[test]
fn the_gate_stays_locked_while_the_command_outlives_us() {
    let directory = scratch_dir();
    let [gate, log] = ["gate", "log"].map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    let mut first = admitted(&gate, &format!("echo started; read _; sleep 0.3; echo first >>{log}"));
    let input = first.stdin.take();
    first.kill().unwrap();
    first.wait().unwrap();

    let mut second =
        spawn_bound(fairlock(&["fence", &gate, "2", "sh", "-c", &format!("echo second >>{log}")]));
    drop(input);
    assert!(second.wait().unwrap().success());
    assert_eq!(std::fs::read_to_string(log).unwrap(), "first\nsecond\n");
}

#[test]
fn term_reaches_the_command() {
    let directory = scratch_dir();
    let gate = directory.path().join("gate");
    // A shell that gets a signal on its way into `read` never runs its trap. `wait` has no such gap.
    let script = "trap 'exit 9' TERM; exec 9<&0; read _ <&9 & echo started; wait";
    let mut child = admitted(gate.to_str().unwrap(), script);
    let _input = child.stdin.take();
    signal(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn after_a_signal_the_gate_stays_locked_for_what_the_command_started() {
    let cases =
        [("", ""), ("trap 'exit 9' TERM;", ""), ("", "kill -9 $$;"), ("trap 'exit 143' TERM;", "kill $$;")];
    for (opening, ending) in cases {
        let directory = scratch_dir();
        let gate = directory.path().join("gate");
        let script = format!("{opening} exec 9<&0; (echo started; {ending} read _ <&9) & wait");
        let mut first = admitted(gate.to_str().unwrap(), &script);
        let input = first.stdin.take();
        if ending.is_empty() {
            signal(&first, Signal::TERM);
        }
        first.wait().unwrap();
        assert!(is_locked(&gate), "{script}");
        drop(input);
        expect(0, &["fence", gate.to_str().unwrap(), "2", "true"]);
    }
}

#[test]
fn a_daemon_does_not_keep_the_gate() {
    let directory = scratch_dir();
    let gate = directory.path().join("gate");
    let mut first = admitted(gate.to_str().unwrap(), "exec 9<&0; read _ <&9 & echo started");
    let _input = first.stdin.take();
    first.wait().unwrap();
    assert!(!is_locked(&gate));
}
