//! However a hold ends, the job's processes have gone before the next holder starts.

use std::process::{Child, Stdio};
use std::time::Duration;

use super::rig::{Rig, code_of, is_alive, kill};
use crate::support::{LIMIT, eventually, spawn_bound};

pub const WITH_A_GRANDCHILD: [&str; 5] = ["child", "child", "live grandchild", "make started", "await never"];

/// A holder whose job takes these steps, and a run behind it that notes whether the grandchild lives.
pub fn holder_and_next(rig: &Rig, words: &str, steps: &[&str]) -> [Child; 2] {
    let holder = rig.start(words, steps);
    rig.wait_for_file("started");
    assert!(is_alive(&rig.path("grandchild")));
    let next = rig.start("run job", &["note-life grandchild"]);
    rig.wait_for_queue("job", 2);
    [holder, next]
}

#[track_caller]
pub fn assert_next_found_it_dead(rig: &Rig, next: &mut Child) {
    assert_eq!(code_of(next), 0);
    assert_eq!(rig.log().last().unwrap(), "dead");
}

/// No process has to start for this, so it sees the first moment at which the lock is free.
#[track_caller]
pub fn assert_dead_once_the_ticket_goes(rig: &Rig, holder: &Child) {
    let client = rig.client();
    while client.queue("job").unwrap().first().is_some_and(|ticket| ticket.pid() == Some(holder.id())) {}
    assert!(!is_alive(&rig.path("grandchild")));
}

#[test]
fn a_killed_run_ends_its_jobs_grandchild_before_the_next_holder_starts() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run --record job", &WITH_A_GRANDCHILD);
    kill(&mut holder);
    assert_dead_once_the_ticket_goes(&rig, &holder);
    assert_next_found_it_dead(&rig, &mut next);
    rig.run("log job", &[]).expect(0, "interrupted");
}

#[test]
fn so_it_does_if_the_grandchild_is_an_orphan() {
    let rig = Rig::new();
    let steps = [
        "background 5",
        "background 3",
        "live grandchild",
        "make started",
        "await never",
        "exit 0",
        "await never",
    ];
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &steps);
    kill(&mut holder);
    assert_next_found_it_dead(&rig, &mut next);
}

#[test]
fn a_revocation_ends_the_job() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &WITH_A_GRANDCHILD);
    rig.run("revoke job", &[]).expect(0, "");
    assert_eq!(code_of(&mut holder), 76);
    assert_next_found_it_dead(&rig, &mut next);
}

#[test]
fn a_forced_revocation_ends_the_job() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &WITH_A_GRANDCHILD);
    rig.run("revoke --force job", &[]).expect(0, "");
    assert_eq!([code_of(&mut holder), code_of(&mut next)], [76, 0]);
    assert!(!is_alive(&rig.path("grandchild")));
}

#[test]
fn a_job_that_is_overdue_is_ended() {
    let rig = Rig::new();
    rig.run("run --max-hold 1s job", &["child", "await never"]).expect(124, "--max-hold");
}

pub fn assert_exit_ends_the_rest(code: i32) {
    let rig = Rig::new();
    let exit = format!("exit {code}");
    let steps = ["background 3", "live grandchild", "make started", "await never", "await go", &exit];
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &steps);
    rig.make("go");
    assert_eq!(code_of(&mut holder), code);
    assert_next_found_it_dead(&rig, &mut next);
}

#[test]
fn a_job_that_reports_a_killed_command_has_the_rest_ended() {
    assert_exit_ends_the_rest(137);
}

#[test]
fn a_daemon_that_a_job_leaves_runs_on_without_the_lock() {
    let rig = Rig::new();
    let steps = ["background 4", "live daemon", "make started", "await go", "note went on", "await started"];
    assert_eq!(code_of(&mut rig.start("run job", &steps)), 0);
    rig.run("run -n job", &["note-life daemon"]).expect(0, "");
    rig.make("go");
    eventually("the daemon to go on", || rig.log() == ["alive", "went on"]);
}

/// Whatever it had started would have its pipe too.
#[cfg(unix)]
fn wait_for_its_children(_: &Rig, run: Child) {
    let output = std::thread::spawn(|| run.wait_with_output());
    eventually("its output to close", || output.is_finished());
}

/// Wine makes a process in two steps, and a kill between them leaves no child. But what that would have inherited stays
/// open for ever: the pipe, which shows it, and the file that keeps the ticket.
#[cfg(windows)]
fn wait_for_its_children(rig: &Rig, run: Child) {
    eventually("its children to end", || !crate::support::has_children(&run));
    let is_open = || crate::support::has_writer(run.stdout.as_ref().unwrap());
    if std::env::var_os("WINEPREFIX").is_none() {
        eventually("its output to close", || !is_open());
    } else if is_open() {
        rig.client().force_revoke("job", None).unwrap();
    }
}

#[test]
fn a_run_that_is_killed_at_any_moment_leaves_neither_its_lock_nor_a_process() {
    let rig = Rig::new();
    let client = rig.client();
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..40 {
        let guard = client.mutex("job").unwrap().lock().timeout(LIMIT).wait().unwrap();
        let words = if round % 4 == 0 { "run --ready exit job" } else { "run job" };
        let mut command = rig.command(words, &["await never"]);
        command.stdout(Stdio::piped());
        let mut run = spawn_bound(command);
        rig.wait_for_queue("job", 2);
        guard.release().unwrap();
        // It is starting its guard and its job.
        std::thread::sleep(Duration::from_micros(rng.u64(..if cfg!(windows) { 100_000 } else { 5000 })));
        kill(&mut run);
        wait_for_its_children(&rig, run);
    }
    client.mutex("job").unwrap().lock().timeout(LIMIT).wait().unwrap().release().unwrap();
}
