//! At a terminal a job behaves as it does without fairlock, and a wait shows a live line.

use super::rig::{FAIRLOCK, IDLE, Rig, await_stop, pid, state};
use crate::support::pty::{COLUMNS, PROMPT, Terminal};
use crate::support::{eventually, wait_for};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const ERASE: &str = "\r\x1b[K";
const ASK: &str = r#"fairlock run x -c 'echo asking; read -r word; echo "got $word"'"#;

everywhere!(the_live_line_shows_the_place_and_the_holder, ctrl_z_keeps_the_lock_and_fg_goes_on);

fn the_live_line_shows_the_place_and_the_holder(rig: &Rig) {
    let mut holder = rig.hold("x --label v42", IDLE);
    let mut ahead = rig.join(&format!("x --label \x1b[2J{}", "long".repeat(100)), IDLE);
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal
        .enter("fairlock run x echo started")
        .expect("\rfairlock: waiting ")
        .expect(" for x: 2nd in line, held by ");
    terminal.expect(&format!(" pid {} (v42)", holder.pid()));
    holder.end_input();
    terminal.expect("next in line").expect("\r");
    let line = terminal.until("\x1b[K");
    assert!(line.contains(r"(\u{1b}[2J") && line.chars().count() < COLUMNS.into(), "{line:?}");
    ahead.end_input();
    assert!(terminal.until("started\r\n").ends_with(ERASE));
    assert_eq!(terminal.until(PROMPT), "");
}

fn ctrl_z_keeps_the_lock_and_fg_goes_on(rig: &Rig) {
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter(ASK).expect("asking\r\n").press(CTRL_Z).expect("Stopped").expect_code(148);
    rig.run("-n x", "true").exits(75);
    terminal.enter("fg").expect("\r\n").enter("word").expect("got word").expect_code(0);
    assert_eq!(rig.tickets("x"), []);
}

#[test]
fn a_narrow_terminal_still_shows_the_position_and_the_holder() {
    let rig = Rig::local();
    let _holder = rig.hold("a/name/that/takes/up/most/of/the/line", IDLE);
    let mut terminal = Terminal::shell(rig.program("bash"));
    let line = terminal
        .enter("stty cols 40; fairlock run a/name/that/takes/up/most/of/the/line true")
        .until("\x1b[K");
    assert!(line.contains("next") && line.contains(", held by ") && line.chars().count() < 40, "{line:?}");
}

#[test]
fn nothing_is_shown_when_quiet_or_in_the_background() {
    let rig = Rig::local();
    let _holder = rig.hold("x", IDLE);
    let mut terminal = Terminal::shell(rig.program("bash"));
    assert_eq!(terminal.enter("fairlock run -q -w 1 x true").until(PROMPT), "");
    let shown = terminal.enter("stty tostop; fairlock run -w 1 x true & wait").until(PROMPT);
    assert!(
        shown.contains("timed out") && shown.contains("Exit 75") && !shown.contains("in line"),
        "{shown:?}"
    );
}

#[test]
fn ctrl_c_reaches_the_job_once_and_the_job_decides() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal
        .enter("fairlock run -v x -c 'trap \"echo caught\" INT; echo asking; read -r _; read -r _; exit 3'");
    let before = terminal.expect("asking\r\n").press(CTRL_C).until("caught");
    let after = terminal.press("\n\n").until("released");
    assert!(!(before + &after).contains("passing signal") && !after.contains("caught"), "{after:?}");
    terminal.expect(PROMPT).enter("echo code $?").expect("code 3");
}

#[test]
fn ctrl_c_stops_a_shell_loop_whether_the_job_runs_or_waits() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    let script = r#"bash -c 'for _ in 1 2; do fairlock run x -c "echo asking; exec cat"; touch again; done'"#;
    terminal.enter(script).expect("asking\r\n").press(CTRL_C).expect_code(130);
    let _holder = rig.hold("-n x", IDLE);
    terminal.enter(script).expect("in line").press(CTRL_C).expect(ERASE).expect_code(130);
    assert_eq!(rig.tickets("x").len(), 1);
    assert!(!rig.path("again").exists());
}

#[test]
fn a_waiter_suspended_with_ctrl_z_lets_others_pass() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", IDLE);
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal
        .enter("fairlock run x touch ran")
        .expect("in line")
        .press(CTRL_Z)
        .expect("Stopped")
        .expect(PROMPT);
    let mut behind = rig.join("x", "test ! -e ran");
    holder.end_input();
    behind.exits(0);
    terminal.enter("fg").expect_code(0);
    assert!(rig.path("ran").exists());
}

#[test]
fn a_background_job_that_reads_is_stopped_until_fg() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter(&format!("{ASK} & wait")).expect("Stopped").expect(PROMPT);
    terminal.enter("fg").expect("\r\n").enter("word").expect("got word").expect_code(0);
}

#[test]
fn a_pager_works_behind_a_job_and_as_one() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter("fairlock run x seq 5000 5100 | less").expect("5022");
    eventually("the release, with the pager still open", || rig.tickets("x").is_empty());
    terminal.press("G").expect("5100").press("q").expect_code(0);
    terminal.enter("fairlock run x yes | less").expect("y\r\n:").press("q").expect_code(0);
    terminal.enter("seq 5000 5100 | fairlock run x less").expect("5022").press(CTRL_Z).expect("Stopped");
    terminal.expect(PROMPT).enter("fg").expect("5022").press("q").expect_code(0);
    assert_eq!(rig.tickets("x"), []);
}

#[test]
fn an_interactive_shell_can_be_the_job() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter("PS1='inner> ' fairlock run x bash --norc --noediting").expect("inner> ");
    terminal.enter(ASK).expect("asking\r\n").press(CTRL_Z).expect("Stopped").expect("inner> ");
    terminal.enter("fg").expect("\r\n").enter("word").expect("got word").expect("inner> ");
    terminal.enter("exit 5").expect_code(5);
}

/// As under `ssh -t host fairlock run ...`: no shell could continue the job, so the kernel drops the signal.
#[test]
fn ctrl_z_does_nothing_where_there_is_no_job_control() {
    let rig = Rig::local();
    let mut command = rig.program(FAIRLOCK);
    command.args(["run", "x", "-c", r#"echo asking; read -r word; echo "got $word""#]);
    let mut terminal = Terminal::open(command);
    terminal.expect("asking\r\n").press(CTRL_Z).expect("^Z").enter("word").expect("got word");
    assert!(wait_for("the run to end", || terminal.program.try_wait().unwrap()).success());
}

/// `script` holds the other side of a terminal of its own, so that killing it hangs that one up.
#[test]
fn a_hang_up_reaches_the_job_when_fairlock_leads_the_session() {
    let rig = Rig::local();
    let job = "trap 'touch hung-up; exit' HUP; echo up; while sleep 0.02 && [ -e job ]; do :; done";
    std::fs::write(rig.path("job"), job).unwrap();
    let line = rig.shell("SHELL=/bin/sh exec script -qc 'exec fairlock run x sh job' /dev/null");
    line.await_output("up");
    line.signal(rustix::process::Signal::KILL);
    eventually("the release", || rig.tickets("x").is_empty());
    assert!(rig.path("hung-up").exists());
}

/// `timeout` moves itself and its command to a process group of their own.
const APART: &str = "timeout 600 sh -c 'echo $$ > job; echo asking; exec sleep 600'";

#[test]
fn the_keys_reach_a_job_that_has_left_the_group() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter("ulimit -c 0").expect(PROMPT);
    for (runs, key, code) in [
        ("fairlock run x", CTRL_C, 130),
        ("fairlock run x", "\x1c", 131),
        ("fairlock run y fairlock run x", CTRL_C, 130),
    ] {
        terminal.enter(&format!("{runs} {APART}")).expect("asking\r\n");
        let job = pid(&rig.read("job"));
        terminal.press(CTRL_Z).expect("Stopped").expect_code(148);
        await_stop(job);
        terminal.enter("fg");
        eventually("the job to go on", || state(job) == Some('S'));
        terminal.press(key).expect_code(code);
        assert_eq!((state(job), rig.tickets("x")), (None, vec![]));
    }
}

#[test]
fn without_job_control_ctrl_z_does_not_strand_a_job_that_has_left_the_group() {
    let rig = Rig::local();
    let job = "trap 'echo continued; exit' CONT; echo asking; while sleep 0.02; do :; done";
    let mut command = rig.program(FAIRLOCK);
    command.args(["run", "x", "timeout", "600", "sh", "-c", job]);
    let mut terminal = Terminal::open(command);
    terminal.expect("asking\r\n").press(CTRL_Z).expect("continued");
    assert!(wait_for("the run to end", || terminal.program.try_wait().unwrap()).success());
}

#[test]
fn a_key_that_was_passed_on_ends_the_whole_tree() {
    let rig = Rig::local();
    let mut command = rig.program(FAIRLOCK);
    // The shell starts its background command with INT ignored.
    let job = "trap 'exit 3' INT; sleep 600 & echo $! > worker; echo asking; wait";
    command.args(["run", "x", "timeout", "600", "sh", "-c", job]);
    let mut terminal = Terminal::open(command);
    terminal.expect("asking\r\n").press(CTRL_C);
    wait_for("the run to end", || terminal.program.try_wait().unwrap());
    assert_eq!(state(pid(&rig.read("worker"))), None);
}

#[test]
fn a_job_that_has_left_the_group_fails_to_read_and_does_not_hang() {
    let rig = Rig::local();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal.enter("fairlock run x timeout 600 cat").expect("Input/output error").expect_code(1);
    terminal.enter("fairlock run x timeout --foreground 600 sed 's/^/got /;q'");
    terminal.enter("word").expect("got word").expect_code(0);
}
