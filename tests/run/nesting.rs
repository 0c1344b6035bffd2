//! Runs and checks inside a run.

use std::fs;

use rustix::process::Signal;

use super::rig::{FAIRLOCK, Halt, IDLE, Rig, Run, STUBBORN, await_stop, first_child, pid, send, state};
use crate::support::eventually;

everywhere!(
    a_nested_run_enters_through_any_number_of_levels,
    the_release_waits_for_a_nested_run,
    revocation_ends_a_nested_tree_first,
    check_finds_the_enclosing_grant_without_an_address,
    the_lock_waits_for_an_outsider_when_the_supervisor_is_killed,
);

fn a_nested_run_enters_through_any_number_of_levels(rig: &Rig) {
    let show = "echo $FAIRLOCK_NAME $FAIRLOCK_FENCE";
    let script = format!(
        "{show}; fairlock run --url ./other x fairlock run y fairlock run -s /x fairlock run -n x -c '{show}'"
    );
    let output = rig.run("x", &script).exits(0).is_silent().stdout();
    let (outer, inner) = output.split_at(output.len() / 2);
    assert_eq!(outer, inner);
}

fn the_release_waits_for_a_nested_run(rig: &Rig) {
    let inner = "touch entered; echo up; read -r _; echo inner >> log";
    let script = format!(
        "exec 3<&0; fairlock run x -c '{inner}' <&3 & until [ -e entered ]; do sleep 0.01; done; exit 4"
    );
    let mut outer = rig.hold("x", &script);
    let mut next = rig.join("x", "echo next >> log");
    rig.run("-n x", "true").exits(75);
    outer.end_input().exits(4).is_silent();
    next.exits(0);
    assert_eq!(rig.read("log"), "inner\nnext\n");
}

fn revocation_ends_a_nested_tree_first(rig: &Rig) {
    fs::write(rig.path("job"), STUBBORN).unwrap();
    let mut outer = rig.hold("x --grace 0.3", "fairlock run x --grace 10m sh job");
    let successor = rig.successor();
    rig.fairlock("revoke x").exits(0);
    rig.assert_clean_succession(successor);
    outer.exits(76);
}

fn check_finds_the_enclosing_grant_without_an_address(rig: &Rig) {
    let url = &rig.url;
    let script = format!(
        "unset FAIRLOCK_URL; fairlock run --url '{url}' x -c 'fairlock check && \
         fairlock run --url \"{url}\" x fairlock check && echo $FAIRLOCK_HELD'"
    );
    let held = rig.shell(&script).exits(0).is_silent().stdout();
    rig.shell(&format!("FAIRLOCK_HELD={} fairlock check", held.trim())).exits(76).says("has ended");
}

/// A run outside the holder's tree that has been given its environment.
fn outsider(rig: &Rig, holder: &Run, script: &str) -> Run {
    let mut command = rig.program(FAIRLOCK);
    command.args(["run", "x", "-c", script]).env("FAIRLOCK_HELD", holder.stdout().lines().next().unwrap());
    rig.spawn(command)
}

const TELL: &str = "echo $FAIRLOCK_HELD; echo $FAIRLOCK_TICKET; echo up; read -r _; true";

fn the_lock_waits_for_an_outsider_when_the_supervisor_is_killed(rig: &Rig) {
    let mut outer = rig.hold("x --ttl 1m", TELL);
    let mut inner = outsider(rig, &outer, IDLE);
    inner.await_output("up");
    let slow = Halt::of(inner.supervisor());
    send(outer.supervisor(), Signal::KILL);
    outer.exits(76);
    rig.run("-n x", "true").exits(75);
    drop(slow);
    inner.exits(76);
}

#[test]
fn asking_for_more_than_is_held_fails_at_once() {
    let rig = Rig::local();
    for (outer, inner) in [
        ("-s", "-x x"),
        ("-s", "y --also x"),
        ("-s", "--slots 2 x"),
        ("--slots 2", "x"),
        ("--slots 2", "-s x"),
        ("--slots 2", "--slots 3 x"),
    ] {
        rig.run(&format!("{outer} x"), &format!("fairlock run {inner} echo ran"))
            .exits(78)
            .says("enclosing run")
            .prints("");
    }
}

#[test]
fn a_slot_belongs_to_its_lock() {
    let rig = Rig::local();
    let _first = rig.hold("--slots 2 x", IDLE);
    let show = "-c 'echo ${FAIRLOCK_SLOT-none}'";
    let script = format!("fairlock run y {show}; fairlock run y fairlock run --slots 2 x {show}");
    rig.run("--slots 2 x", &script).exits(0).prints("none\n1\n");
    rig.run("z", &format!("fairlock run --slots 2 z {show}")).exits(0).prints("0\n");
}

#[test]
fn only_the_locks_that_are_held_are_entered() {
    let rig = Rig::local();
    let _other = rig.hold("--url ./other x", IDLE);
    rig.run("x", "fairlock run -n --url ./other x true").exits(75);
    let _both = rig.hold("x --also a", &format!("fairlock run -n a --also b --also x -c '{IDLE}'"));
    assert_eq!(["a", "b", "x"].map(|name| rig.tickets(name).len()), [1; 3]);
}

#[test]
fn a_nested_run_heeds_its_own_readiness_check() {
    let rig = Rig::local();
    rig.run("x", "fairlock run -n --ready false x echo ran").exits(75).prints("");
    rig.run("x", "fairlock run --ready 'test -e once || ! touch once' x echo ran").exits(0).prints("ran\n");
}

#[test]
fn a_run_that_cannot_register_queues_as_usual() {
    let rig = Rig::local();
    let mut past = rig.hold("x", TELL);
    past.end_input().exits(0);
    let mut holder = rig.hold("x", IDLE);
    let mut late = outsider(&rig, &past, "true");
    eventually("a ticket", || rig.ticket_of(&late).is_some());
    rig.shell("FAIRLOCK_HELD=1.x,,9 fairlock run -n x true").exits(75);
    holder.end_input();
    late.exits(0).is_silent();
}

#[test]
fn a_nested_run_outside_the_tree_is_ended_too() {
    let rig = Rig::local();
    let mut outer = rig.hold("x --grace 2", TELL);
    let mut inner = outsider(&rig, &outer, &format!("trap 'echo tidied; exit' TERM; {STUBBORN}"));
    inner.await_output("up");
    let successor = rig.successor();
    rig.fairlock("revoke x").exits(0);
    rig.assert_clean_succession(successor);
    outer.exits(76);
    inner.exits(76).prints("up\ntidied\n");
}

#[test]
fn killing_any_process_of_two_nested_runs_ends_the_tree_first() {
    for depth in 0..6 {
        let rig = Rig::local();
        fs::write(rig.path("job"), STUBBORN).unwrap();
        let outer = rig.hold("x", "exec fairlock run x sh job");
        let successor = rig.successor();
        send((0..depth).fold(outer.pid(), |parent, _| first_child(parent)), Signal::KILL);
        rig.assert_clean_succession(successor);
    }
}

#[test]
fn a_nested_job_gets_each_term_once() {
    let rig = Rig::local();
    fs::write(rig.path("job"), "trap 'echo term' TERM; echo up; while :; do sleep 0.02; done").unwrap();
    let mut outer = rig.hold("x --grace 1", "exec fairlock run -v x sh job");
    outer.signal(Signal::TERM);
    outer.await_output("term");
    rig.fairlock("revoke x").exits(0);
    assert_eq!(outer.exits(76).stderr().matches("passing signal").count(), 1);
    outer.prints("up\nterm\nterm\n");
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_register() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    let (rig, open) = (Rig::local(), tempfile::tempdir().unwrap());
    fs::set_permissions(open.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let (binary, url) = (open.path().join("fairlock"), open.path().to_str().unwrap());
    // Another process writes it, so that no fork of ours has it open when it is run.
    rig.shell(&format!("cp {FAIRLOCK} {url}")).exits(0);
    let holder = rig.hold(&format!("--url {url} x"), TELL);
    for (words, code) in [("run x true", 77), ("check", 77)] {
        let mut command = rig.program(binary.to_str().unwrap());
        command.args(words.split(' ')).env("FAIRLOCK_URL", url).current_dir("/").uid(65534).gid(65534);
        command.env("FAIRLOCK_HELD", holder.stdout().lines().next().unwrap());
        command.env("FAIRLOCK_TICKET", holder.stdout().lines().nth(1).unwrap());
        rig.spawn(command).exits(code).says("another user");
    }
}

/// Without CAP_KILL even root cannot signal another user.
#[test]
#[ignore = "needs root"]
fn a_nested_run_keeps_its_ticket_while_its_job_cannot_be_killed() {
    for revoke in [false, true] {
        let rig = Rig::local();
        let job = format!("setpriv --reuid 65534 sh -c '{IDLE}'; true");
        let mut command = rig.program("setpriv");
        command.args("--bounding-set=-kill fairlock run a --grace 0 fairlock run x -c".split(' ')).arg(job);
        let mut outer = rig.spawn(command);
        outer.await_output("up");
        let inner_supervisor = first_child(first_child(outer.job()));
        let mut next = rig.join("x", "true");
        if revoke {
            rig.fairlock("revoke a").exits(0);
        } else {
            outer.signal(Signal::KILL);
        }
        outer.await_message("cannot be killed");
        assert!(next.is_running() && rig.tickets("x").len() == 2);
        eventually("the supervisor to be free to renew a lease", || state(inner_supervisor) == Some('S'));
        outer.end_input();
        next.exits(0);
        eventually("the outer release", || rig.tickets("a").is_empty());
    }
}

#[test]
fn a_hold_that_is_lost_at_the_last_moment_starts_no_nested_job() {
    let rig = Rig::local();
    let mut outer = rig.hold("x", TELL);
    let check = "echo $$ > checker; until [ -e go ]; do sleep 0.01; done";
    let mut command = rig.program(FAIRLOCK);
    command.args(["run", "x", "--ready", check, "echo", "ran"]);
    command.env("FAIRLOCK_HELD", outer.stdout().lines().next().unwrap());
    let mut inner = rig.spawn(command);
    eventually("the check", || rig.read("checker").ends_with('\n'));
    // The inner supervisor then has its grant, and waits for the front alone.
    let halt = Halt::of(inner.pid());
    rig.touch("go");
    eventually("the check to pass", || state(pid(&rig.read("checker"))).is_none());
    send(outer.supervisor(), Signal::KILL);
    outer.exits(76);
    drop(halt);
    let said = inner.exits(76).prints("").stderr();
    assert_eq!(said, "fairlock: the enclosing run no longer holds the lock\n");
}

#[test]
fn a_stopped_nested_front_does_not_keep_the_lock_after_its_job() {
    let rig = Rig::local();
    let mut outer = rig.hold("x", TELL);
    let mut inner = outsider(&rig, &outer, IDLE);
    inner.await_output("up");
    inner.signal(Signal::STOP);
    await_stop(inner.pid());
    inner.end_input();
    outer.end_input().exits(0);
    assert_eq!(rig.tickets("x"), []);
    inner.signal(Signal::CONT);
    inner.exits(0);
}
