//! Signals, and processes that leave their group.

use std::process::Command;

use rustix::process::{Pid, getpgid, kill_process, kill_process_group};

use super::job::job;
use super::rig::{FAIRLOCK, Rig, code_of, is_alive, kill};
use super::supervision::{WITH_A_GRANDCHILD, assert_next_found_it_dead, holder_and_next};
use crate::support::{Signal, eventually, signal, spawn_bound, wait_for};

fn shell_job(rig: &Rig, words: &str, text: &str) -> std::process::Child {
    let mut command = rig.command(words, &[]);
    command.args(["-c", text]);
    let child = spawn_bound(command);
    rig.wait_for_file("started");
    child
}

/// The processes below `top` that run fairlock itself.
fn fairlocks_below(top: u32) -> Vec<Pid> {
    let listing =
        Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid=", "-o", "comm="]).output().unwrap().stdout;
    let listing = String::from_utf8_lossy(&listing);
    let all = Vec::from_iter(listing.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    let parent_of = |pid: &str| all.iter().find(|process| process[0] == pid).map(|process| process[1]);
    let is_below = |pid| {
        std::iter::successors(parent_of(pid), |pid| parent_of(pid)).take(9).any(|pid| pid == top.to_string())
    };
    let ours = all.iter().filter(|process| process[2].ends_with("fairlock") && is_below(process[0]));
    ours.map(|process| Pid::from_raw(process[0].parse().unwrap()).unwrap()).collect()
}

#[test]
fn a_waiter_leaves_on_term_and_a_holder_passes_it_on() {
    let rig = Rig::new();
    let text = "trap 'echo caught >>log; exit 0' TERM; : >started; while :; do sleep 0.1; done 2>/dev/null";
    let mut holder = shell_job(&rig, "run --record job", text);
    let mut waiter = rig.start("run job", &["note never"]);
    rig.wait_for_queue("job", 2);
    signal(&waiter, Signal::TERM);
    assert_eq!(code_of(&mut waiter), 143);
    signal(&holder, Signal::TERM);
    assert_eq!(code_of(&mut holder), 0);
    assert_eq!(rig.log(), ["caught"]);
    rig.run("log job", &[]).expect(0, "interrupted");
}

#[test]
fn a_job_that_ignores_term_is_killed_after_the_grace() {
    let rig = Rig::new();
    let text = "trap 'echo caught >>log' TERM; : >started; while :; do sleep 0.1; done 2>/dev/null";
    let mut holder = shell_job(&rig, "run --grace 3s job", text);
    rig.run("revoke job", &[]).expect(0, "");
    assert_eq!(code_of(&mut holder), 76);
    assert_eq!(rig.log(), ["caught"]);
}

/// A holder whose job has a child in a group of its own, and then does `rest`.
fn with_a_second_group(rig: &Rig, rest: &str) -> std::process::Child {
    let mut command = rig.command("run job bash -c", &[]);
    command.args([&format!(r#"set -m; "$@" & {rest}"#), "-"]).args(job(&WITH_A_GRANDCHILD));
    let holder = spawn_bound(command);
    rig.wait_for_file("started");
    assert!(is_alive(&rig.path("grandchild")));
    holder
}

#[test]
fn a_process_in_a_group_of_its_own_is_found_by_its_parent() {
    // The kill races with the kernel's hang-up for a group that is left behind.
    for ending in [Signal::KILL; 8].into_iter().chain([Signal::TERM, Signal::HUP]) {
        let rig = Rig::new();
        let mut holder = with_a_second_group(&rig, "wait");
        signal(&holder, ending);
        holder.wait().unwrap();
        rig.run("run job", &["note-life grandchild"]).expect(0, "");
        assert_eq!(rig.log(), ["dead"], "{ending:?}");
    }
}

#[test]
fn a_group_of_zombies_does_not_keep_the_lock() {
    let rig = Rig::new();
    let mut holder = rig.start("run job", &["zombie", "live grandchild", "make started", "await never"]);
    rig.wait_for_file("started");
    kill(&mut holder);
    assert_next_found_it_dead(&rig, &mut rig.start("run job", &["note-life grandchild"]));
}

#[test]
fn a_run_whose_program_is_removed_while_it_waits_is_refused() {
    let rig = Rig::new();
    let guard = rig.client().mutex("job").unwrap().lock().wait().unwrap();
    let mut command = run_of_a_copy(&rig, &["make started"]);
    command.stderr(std::fs::File::create(rig.path("errors")).unwrap());
    let mut waiter = spawn_bound(command);
    rig.wait_for_queue("job", 2);
    std::fs::remove_dir_all(rig.path("copy")).unwrap();
    guard.release().unwrap();

    assert_eq!(code_of(&mut waiter), 74);
    let errors = std::fs::read_to_string(rig.path("errors")).unwrap();
    assert!(errors.contains("has been removed"), "{errors}");
    assert!(!rig.path("started").exists());
    rig.wait_for_queue("job", 0);
}

#[test]
fn a_guard_that_cannot_be_started_again_takes_the_job_with_it() {
    let rig = Rig::new();
    let mut holder = spawn_bound(run_of_a_copy(&rig, &WITH_A_GRANDCHILD));
    rig.wait_for_file("started");
    let guard = guard_of(&holder);
    std::fs::remove_dir_all(rig.path("copy")).unwrap();
    kill_process(guard, Signal::KILL).unwrap();
    assert_eq!(code_of(&mut holder), 137);
    assert_next_found_it_dead(&rig, &mut rig.start("run job", &["note-life grandchild"]));
}

/// The program is in the directory `copy`.
fn run_of_a_copy(rig: &Rig, steps: &[&str]) -> Command {
    std::fs::create_dir(rig.path("copy")).unwrap();
    assert!(rig.program("cp").args([FAIRLOCK, "copy/fairlock"]).status().unwrap().success());
    let mut command = rig.program(rig.path("copy/fairlock"));
    command.args(["run", "job"]).args(job(steps));
    command
}

#[test]
fn killing_the_guard_ends_the_job() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &WITH_A_GRANDCHILD);
    kill_process(guard_of(&holder), Signal::KILL).unwrap();
    assert_eq!(code_of(&mut holder), 137);
    assert_next_found_it_dead(&rig, &mut next);
}

#[test]
fn killing_every_fairlock_of_a_run_ends_its_job_first() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &WITH_A_GRANDCHILD);
    kill_process(guard_of(&holder), Signal::KILL).unwrap();
    kill(&mut holder);
    assert_next_found_it_dead(&rig, &mut next);
}

/// The job's grandchild is out of reach, and ends when it is told to.
const ESCAPED: [&str; 3] = ["live grandchild", "make started", "await go"];

#[track_caller]
fn assert_lock_lasts_as_long_as_the_grandchild(rig: &Rig, guard: Pid) {
    let has_ended = || {
        let state = Command::new("ps").args(["-o", "stat=", "-p", &guard.to_string()]).output().unwrap();
        matches!(state.stdout.first(), None | Some(b'Z'))
    };
    eventually("the guard to end", has_ended);
    rig.run("run -w 0.5 job", &["note never"]).expect(75, "job");
    let mut next = rig.start("run job", &["note-life grandchild"]);
    rig.make("go");
    assert_next_found_it_dead(rig, &mut next);
}

pub fn guard_of(holder: &std::process::Child) -> Pid {
    wait_for("the guard to start", || fairlocks_below(holder.id()).pop())
}

#[test]
fn a_daemon_of_a_killed_run_keeps_the_lock() {
    let rig = Rig::new();
    let mut command = rig.command("run job bash -c", &[]);
    command.args([r#"(set -m; "$@" &); touch orphaned; sleep 600"#, "-"]).args(job(&ESCAPED));
    let mut holder = spawn_bound(command);
    rig.wait_for_file("started");
    rig.wait_for_file("orphaned");
    let guard = guard_of(&holder);
    kill(&mut holder);
    assert_lock_lasts_as_long_as_the_grandchild(&rig, guard);
}

#[test]
fn so_does_a_job_with_nothing_left_to_end_it() {
    let rig = Rig::new();
    let mut holder = rig.start("run job", &ESCAPED);
    rig.wait_for_file("started");
    let guard = guard_of(&holder);
    kill_process_group(getpgid(Some(guard)).unwrap(), Signal::KILL).unwrap();
    kill(&mut holder);
    assert_lock_lasts_as_long_as_the_grandchild(&rig, guard);
}

#[test]
fn a_run_waits_for_the_job_of_a_nested_one_that_is_killed() {
    let rig = Rig::new();
    let mut command = rig.command("run --grace 5m job", &[]);
    command.args([FAIRLOCK, "run", "inner"]).args(job(&WITH_A_GRANDCHILD));
    let mut outer = spawn_bound(command);
    rig.wait_for_file("started");
    let inner = rig.client().queue("inner").unwrap()[0].pid().unwrap();
    let mut next = rig.start("run job", &["note-life grandchild"]);
    rig.wait_for_queue("job", 2);
    kill_process(Pid::from_raw(inner.cast_signed()).unwrap(), Signal::KILL).unwrap();
    assert_eq!(code_of(&mut outer), 137);
    assert!(!is_alive(&rig.path("grandchild")));
    assert_next_found_it_dead(&rig, &mut next);
}
