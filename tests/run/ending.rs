//! However a hold ends, the job has ended before the next one starts.

use rustix::process::Signal;

use super::rig::{
    Halt, IDLE, Rig, STUBBORN, answered, await_stop, is_alive, pid, send, signal_every_fairlock,
};
use crate::support::eventually;

everywhere!(
    killing_the_front_ends_the_tree_first,
    killing_the_supervisor_ends_the_tree_first,
    killing_the_process_group_ends_the_tree_first,
    a_stopped_front_still_ends_the_tree,
    killing_the_guard_ends_the_tree_first,
    killing_every_fairlock_ends_the_tree_first,
    killing_every_fairlock_wakes_a_stopped_guard,
    stopping_every_fairlock_does_not_lose_the_lock,
    revocation_is_term_and_then_kill,
    a_revoked_waiter_starts_no_job,
    forced_removal_is_kill_at_once,
    max_hold_ends_the_tree_first,
    a_daemon_is_left_alone_and_does_not_keep_the_lock,
);

/// Longer than any wait in a test, so a test that passes did not wait for it.
const LONG: &str = "x --ttl 10m --grace 10m";

fn killing_the_front_ends_the_tree_first(rig: &Rig) {
    let holder = rig.hold(LONG, STUBBORN);
    let successor = rig.successor();
    holder.signal(Signal::KILL);
    rig.assert_clean_succession(successor);
}

fn killing_the_supervisor_ends_the_tree_first(rig: &Rig) {
    let mut holder = rig.hold(LONG, STUBBORN);
    let successor = rig.successor();
    send(holder.supervisor(), Signal::KILL);
    rig.assert_clean_succession(successor);
    holder.exits(76).says("the supervisor was killed");
}

fn killing_the_process_group_ends_the_tree_first(rig: &Rig) {
    let holder = rig.hold("x --ttl 10m", STUBBORN);
    let successor = rig.successor();
    holder.signal_group(Signal::KILL);
    rig.assert_clean_succession(successor);
}

fn a_stopped_front_still_ends_the_tree(rig: &Rig) {
    let mut holder = rig.hold(LONG, STUBBORN);
    let successor = rig.successor();
    holder.signal(Signal::STOP);
    await_stop(holder.pid());
    send(holder.supervisor(), Signal::KILL);
    rig.assert_clean_succession(successor);
    holder.exits(76);
}

fn killing_the_guard_ends_the_tree_first(rig: &Rig) {
    let mut holder = rig.hold(LONG, STUBBORN);
    let successor = rig.successor();
    send(holder.guard(), Signal::KILL);
    rig.assert_clean_succession(successor);
    holder.exits(76).says("guard was killed");
}

fn killing_every_fairlock_ends_the_tree_first(rig: &Rig) {
    rig.script("job", STUBBORN);
    let holder = rig.hold("x --ttl 6", "env -i /bin/sh job");
    let successor = rig.successor();
    signal_every_fairlock(holder.pid(), Signal::KILL);
    rig.assert_clean_succession(successor);
}

fn killing_every_fairlock_wakes_a_stopped_guard(rig: &Rig) {
    let holder = rig.hold("x --ttl 6", STUBBORN);
    let (guard, successor) = (holder.guard(), rig.successor());
    holder.signal(Signal::STOP);
    await_stop(holder.pid());
    send(guard, Signal::STOP);
    await_stop(guard);
    signal_every_fairlock(holder.pid(), Signal::KILL);
    rig.assert_clean_succession(successor);
}

fn stopping_every_fairlock_does_not_lose_the_lock(rig: &Rig) {
    let mut holder = rig.hold("x --ttl 6", IDLE);
    signal_every_fairlock(holder.pid(), Signal::STOP);
    let longer_than_the_ttl = if rig.cluster.is_some() { "8" } else { "0.2" };
    answered(|| rig.run(&format!("x -w {longer_than_the_ttl}"), "true")).exits(75);
    holder.end_input();
    rig.run("x", "true").exits(0);
    holder.signal(Signal::CONT);
    holder.exits(0).is_silent();
}

fn revocation_is_term_and_then_kill(rig: &Rig) {
    let mut holder = rig.hold("x --grace 2", &format!("trap 'echo tidied; exit' TERM; {STUBBORN}"));
    let successor = rig.successor();
    rig.fairlock("revoke x").exits(0);
    rig.assert_clean_succession(successor);
    holder.exits(76).says("was revoked").says("killing it").prints("up\ntidied\n");
}

fn a_revoked_waiter_starts_no_job(rig: &Rig) {
    let _holder = rig.hold("x", IDLE);
    let mut waiter = rig.join("x", "echo ran");
    rig.fairlock(&format!("revoke x {}", rig.ticket_of(&waiter).unwrap().id())).exits(0);
    waiter.exits(76).says("revoked").prints("");
}

fn forced_removal_is_kill_at_once(rig: &Rig) {
    let mut holder = rig.hold(LONG, &format!("trap 'echo tidied' TERM; {STUBBORN}"));
    rig.fairlock("revoke x --force").exits(0);
    holder.exits(76).says("lost").prints("up\n");
    assert!(!is_alive(pid(&rig.read("stubborn"))));
}

fn max_hold_ends_the_tree_first(rig: &Rig) {
    let mut first = rig.hold("x", IDLE);
    let mut holder = rig.join("x --max-hold 2 --grace 0.5", STUBBORN);
    let successor = rig.successor();
    first.end_input().exits(0);
    rig.assert_clean_succession(successor);
    holder.exits(124).says("--max-hold");
}

fn a_daemon_is_left_alone_and_does_not_keep_the_lock(rig: &Rig) {
    let mut holder = rig.hold("x", STUBBORN);
    holder.end_input().exits(1).is_silent();
    rig.run("-n x", "true").exits(0);
    let written = rig.read("log").len();
    eventually("the daemon to go on", || rig.read("log").len() > written);
    send(pid(&rig.read("stubborn")), Signal::KILL);
}

#[test]
fn a_script_that_reports_a_killed_command_has_the_rest_ended() {
    for (signal, code) in [(Signal::TERM, 143), (Signal::KILL, 137)] {
        let rig = Rig::local();
        rig.script("work", &format!("echo $$ > worker; {STUBBORN}"));
        let mut holder = rig.hold("x --grace 0.2", "sh work || exit");
        let successor = rig.successor();
        send(pid(&rig.read("worker")), signal);
        rig.assert_clean_succession(successor);
        holder.exits(code);
    }
}

#[test]
fn a_local_lock_stays_until_the_guard_has_ended_the_tree() {
    let rig = Rig::local();
    let holder = rig.hold("x", STUBBORN);
    let (supervisor, successor) = (holder.supervisor(), rig.successor());
    let halt = Halt::of(holder.guard());
    // It dies first. If it saw the front die, it could end the tree itself and rightly release.
    send(supervisor, Signal::KILL);
    eventually("the supervisor to die", || !is_alive(supervisor));
    signal_every_fairlock(holder.pid(), Signal::KILL);
    rig.run("-w 0.5 x", "true").exits(75);
    assert_eq!(rig.tickets("x").len(), 2);
    drop(halt);
    rig.assert_clean_succession(successor);
}

#[test]
fn the_front_ends_the_tree_if_the_guard_and_the_supervisor_are_killed() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", STUBBORN);
    let (doomed, successor) = ([holder.supervisor(), holder.guard()], rig.successor());
    let halt = Halt::of(holder.guard());
    doomed.into_iter().for_each(|process| send(process, Signal::KILL));
    drop(halt);
    rig.assert_clean_succession(successor);
    holder.exits(76);
}

#[test]
fn the_guard_does_its_work_after_the_program_was_replaced() {
    let rig = Rig::local();
    rig.script("job", STUBBORN);
    let holder = rig.shell("cp $(command -v fairlock) .; exec ./fairlock run x sh job");
    holder.await_output("up");
    let successor = rig.successor();
    std::fs::remove_file(rig.path("fairlock")).unwrap();
    signal_every_fairlock(holder.pid(), Signal::KILL);
    rig.assert_clean_succession(successor);
}

#[test]
#[ignore = "needs root"]
fn the_guard_does_its_work_where_there_is_no_shell() {
    let rig = Rig::local();
    rig.script("job", &STUBBORN.replace("setsid sh", "setsid bash"));
    let holder =
        rig.shell("exec unshare -m bash -c 'mount --bind /dev/null /bin/sh; exec fairlock run x bash job'");
    holder.await_output("up");
    let successor = rig.successor();
    [holder.supervisor(), holder.pid()].into_iter().for_each(|process| send(process, Signal::KILL));
    rig.assert_clean_succession(successor);
}

#[test]
fn a_stopped_job_gets_its_term() {
    let rig = Rig::local();
    let mut holder = rig.hold(LONG, &format!("trap 'echo tidied; exit' TERM; {IDLE}"));
    send(holder.job(), Signal::STOP);
    await_stop(holder.pid());
    rig.fairlock("revoke x").exits(0);
    holder.exits(76).prints("up\ntidied\n");
}

#[test]
fn a_stopped_supervisor_is_continued() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", IDLE);
    send(holder.supervisor(), Signal::STOP);
    holder.end_input().exits(0);
}

#[test]
fn processes_that_keep_forking_do_not_outrun_the_sweep() {
    let rig = Rig::local();
    // Each lives for a moment, so the load is bounded, and they stop when the directory goes.
    let hopper = "trap '' TERM; hop() { echo old >> log && { hop & }; }; hop; hop; hop; hop";
    let mut first = rig.hold("x", IDLE);
    let mut holder = rig.join("x --max-hold 0.2 --grace 0", &format!("{hopper}; read -r _"));
    let mut successor = rig.join("x", "echo new >> log; sleep 0.2");
    first.end_input().exits(0);
    holder.exits(124);
    successor.exits(0);
    assert!(rig.read("log").ends_with("old\nnew\n"));
}

#[test]
fn a_blocked_standard_error_does_not_delay_the_end() {
    let rig = Rig::local();
    let job = STUBBORN.replace("echo up", "echo up; yes >&2 &");
    std::fs::write(rig.path("job"), job).unwrap();
    let holder = rig.shell("fairlock run x --grace 0.2 sh job 2> >(exec sleep 1000)");
    holder.await_output("up");
    let successor = rig.successor();
    rig.fairlock("revoke x").exits(0);
    rig.assert_clean_succession(successor);
}

#[test]
fn the_front_spares_children_from_before_the_run() {
    let rig = Rig::local();
    std::fs::write(rig.path("job"), STUBBORN).unwrap();
    let mut holder = rig.shell("sleep 60 & echo $! > elder; exec fairlock run x sh job");
    holder.await_output("up");
    let successor = rig.successor();
    send(holder.supervisor(), Signal::KILL);
    rig.assert_clean_succession(successor);
    holder.exits(76);
    let elder = pid(&rig.read("elder"));
    assert!(is_alive(elder));
    send(elder, Signal::KILL);
}

/// Without CAP_KILL even root cannot signal another user, as a user cannot signal what `sudo` started.
#[test]
#[ignore = "needs root"]
fn what_cannot_be_killed_keeps_the_ticket() {
    let rig = Rig::local();
    let job = format!("setpriv --reuid 65534 sh -c '{IDLE}'");
    let mut command = rig.program("setpriv");
    command.args(["--bounding-set=-kill", "fairlock", "run", "x", "--grace", "0", "-c", &job]);
    let mut holder = rig.spawn(command);
    holder.await_output("up");
    let mut next = rig.join("x", "true");
    rig.fairlock("revoke x").exits(0);
    holder.await_message("cannot be killed");
    assert!(next.is_running() && rig.ticket_of(&holder).is_some());
    holder.end_input().exits(76);
    next.exits(0);
}
