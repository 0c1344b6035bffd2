//! A job in a process group of its own, under an interactive shell.

use super::rig::{FAIRLOCK, Rig};
use crate::support::pty::{PROMPT, Terminal};

#[test]
fn a_job_reads_the_terminal_and_is_stopped_and_continued_with_its_run() {
    let rig = Rig::new();
    let mut terminal = Terminal::shell(rig.program("bash"));
    terminal
        .press(&format!("{FAIRLOCK} run job -c 'for _ in 1 2; do read -r word; echo \"got $word\"; done'\n"));
    rig.wait_for_queue("job", 1);
    terminal.press("one\n");
    terminal.expect("got one");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.expect(PROMPT);
    assert_eq!(rig.client().queue("job").unwrap().len(), 1);
    terminal.press("fg; echo code $?\ntwo\n");
    terminal.expect("got two");
    terminal.expect("code 0");
}

#[test]
fn keys_reach_a_job_that_has_not_asked_for_the_terminal() {
    let rig = Rig::new();
    let mut terminal = Terminal::shell(rig.program("bash"));
    let text = "trap \"echo went\\ on\" CONT; : >started; while :; do sleep 0.1; done";
    terminal.press(&format!("{FAIRLOCK} run job -c '{text}'\n"));
    rig.wait_for_file("started");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.expect(PROMPT);
    terminal.press("fg\n");
    terminal.expect("went on");
    terminal.press("\x03");
    terminal.expect(PROMPT);
    terminal.press("echo code $?\n");
    terminal.expect("code 130");
    rig.wait_for_queue("job", 0);
}

#[test]
fn a_script_has_the_terminal_back_after_its_job() {
    let rig = Rig::new();
    let mut script = rig.program("sh");
    script.args(["-c", r#""$0" run job -c 'read -r _'; read -r word; echo "got $word""#, FAIRLOCK]);
    let mut terminal = Terminal::open(script);
    terminal.press("one\ntwo\n");
    terminal.expect("got two");
}

#[test]
fn a_waiter_shows_its_place() {
    let rig = Rig::new();
    let guard = rig.client().mutex("job").unwrap().lock().wait().unwrap();
    let mut command = rig.command("run job echo", &[]);
    command.arg("started");
    let mut terminal = Terminal::open(command);
    terminal.expect("in line, held by");
    guard.release().unwrap();
    terminal.expect("\r\x1b[Kstarted");
}

#[test]
fn ctrl_c_for_a_job_that_has_the_terminal_ends_its_script_too() {
    let rig = Rig::new();
    let mut terminal = Terminal::shell(rig.program("bash"));
    let run = format!(r#"{FAIRLOCK} run job -c "read -r _; : >started; read -r _""#);
    terminal.press(&format!("bash -c '{run}; : >next'\nyes\n"));
    rig.wait_for_file("started");
    terminal.press("\x03").expect_code(130);
    assert!(!rig.path("next").exists());
}

#[test]
fn a_pager_gets_the_terminal_back_from_the_job() {
    let rig = Rig::new();
    let mut terminal = Terminal::shell(rig.program("bash"));
    let job = "read -r word; echo $word; until [ -e paged ]; do sleep 0.1; done";
    let pager = "read -r word; read -r key </dev/tty; echo $word $key; : >paged";
    terminal.press(&format!("{FAIRLOCK} run job -c '{job}' | ({pager})\none\ntwo\n"));
    terminal.expect("one two").expect_code(0);
}

#[test]
fn the_terminal_and_its_stops_pass_through_a_nested_run() {
    let rig = Rig::new();
    let mut terminal = Terminal::shell(rig.program("bash"));
    let job = r#"for _ in 1 2; do read -r word; echo "got $word"; done"#;
    terminal.press(&format!("{FAIRLOCK} run outer {FAIRLOCK} run inner -c '{job}'\none\n"));
    terminal.expect("got one").press("\x1a").expect("Stopped").expect(PROMPT);
    terminal.press("fg\ntwo\n").expect("got two").expect_code(0);
}
