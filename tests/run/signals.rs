//! Signals to fairlock, while it waits and while its job runs.

use rustix::process::Signal;

use super::rig::{IDLE, Rig, Run, STUBBORN, answered, await_stop, is_alive, send, state};
use crate::support::eventually;

everywhere!(a_signal_leaves_the_queue, a_signal_at_the_grant_leaves_no_job, a_stopped_holder_keeps_the_lock);

const ENDING: [(Signal, &str); 4] =
    [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP"), (Signal::QUIT, "QUIT")];

#[track_caller]
fn assert_ended_by(run: &mut Run, signal: Signal) {
    if signal == Signal::INT { run.dies_by(signal) } else { _ = run.exits(128 + signal.as_raw()) }
}

fn a_signal_leaves_the_queue(rig: &Rig) {
    let _holder = rig.hold("x", IDLE);
    for (signal, _) in ENDING {
        let mut waiter = rig.join("x", "echo ran");
        let processes = [waiter.supervisor(), waiter.job()];
        waiter.signal(signal);
        assert_ended_by(&mut waiter, signal);
        waiter.prints("").is_silent();
        assert_eq!(rig.tickets("x").len(), 1);
        assert!(!processes.into_iter().any(is_alive));
    }
    let killed = rig.join("x --ttl 10m", "echo ran");
    killed.signal(Signal::KILL);
    eventually("the ticket to go", || rig.tickets("x").len() == 1);
}

fn a_signal_at_the_grant_leaves_no_job(rig: &Rig) {
    for round in 0..12 {
        let signal = [Signal::INT, Signal::TERM][round % 2];
        let mut holder = rig.hold("x", IDLE);
        let mut waiter = rig.join("x", "exec sleep 1000");
        let job = waiter.job();
        holder.end_input();
        std::thread::sleep(std::time::Duration::from_micros(40 << (round * 2 / 3)));
        if round % 4 < 2 {
            waiter.signal(signal)
        } else {
            waiter.signal_group(signal)
        }
        assert_ended_by(&mut waiter, signal);
        holder.exits(0);
        assert!(!is_alive(job));
        assert_eq!(rig.tickets("x"), []);
    }
}

fn a_stopped_holder_keeps_the_lock(rig: &Rig) {
    let mut holder = rig.hold("x --ttl 3", IDLE);
    holder.signal_group(Signal::STOP);
    let longer_than_the_ttl = if rig.cluster.is_some() { "4" } else { "0.2" };
    answered(|| rig.run(&format!("x -w {longer_than_the_ttl}"), "true")).exits(75);
    holder.signal_group(Signal::CONT);
    holder.end_input().exits(0).is_silent();
}

#[test]
fn a_signal_that_came_before_the_grant_starts_no_job() {
    let rig = Rig::local();
    for _ in 0..10 {
        let mut holder = rig.hold("x", IDLE);
        let mut waiter = rig.join("x -v", "true");
        waiter.signal(Signal::TERM);
        holder.end_input();
        assert!(!waiter.exits(143).stderr().contains("started the job"));
    }
}

#[test]
fn signals_are_passed_on_and_the_job_decides() {
    let rig = Rig::local();
    for (signal, name) in ENDING {
        let mut holder = rig.hold("x", &format!("trap 'exit 7' {name}; {IDLE}"));
        holder.signal(signal);
        holder.exits(7).is_silent();
    }
}

#[test]
fn a_job_that_survives_a_signal_keeps_the_lock() {
    let rig = Rig::local();
    let mut holder = rig.hold("x --grace 0", &format!("trap 'echo reloaded' HUP; {IDLE}; read -r _; true"));
    holder.signal(Signal::HUP);
    holder.await_output("reloaded");
    rig.run("-n x", "true").exits(75);
    holder.end_input().exits(0).prints("up\nreloaded\n");
}

#[test]
fn after_a_signal_the_whole_tree_ends_before_the_release() {
    let senders: [fn(&Run); 3] = [
        |run| run.signal(Signal::TERM),
        |run| run.signal_group(Signal::TERM),
        |run| send(run.supervisor(), Signal::TERM),
    ];
    for send_term in senders {
        let rig = Rig::local();
        let mut holder = rig.hold("x --grace 0.2", &format!("trap 'exit 0' TERM; {STUBBORN}"));
        let successor = rig.successor();
        send_term(&holder);
        rig.assert_clean_succession(successor);
        holder.exits(0);
    }
}

#[test]
fn a_job_that_is_killed_takes_its_tree_along() {
    let rig = Rig::local();
    let mut holder = rig.hold("x --grace 0.2", STUBBORN);
    let successor = rig.successor();
    send(holder.job(), Signal::KILL);
    rig.assert_clean_succession(successor);
    holder.exits(137);
}

#[test]
fn an_ignored_signal_stays_ignored_while_waiting() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", IDLE);
    let mut waiter = rig.shell("exec nohup fairlock run x echo ran");
    eventually("a ticket", || rig.ticket_of(&waiter).is_some());
    waiter.signal_group(Signal::HUP);
    holder.end_input();
    waiter.exits(0).prints("ran\n");
}

#[test]
fn stopping_and_continuing_either_fairlock_or_the_job_does_both() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", IDLE);
    let both = [holder.pid(), holder.job()];
    for target in both {
        send(target, Signal::TSTP);
        both.into_iter().for_each(await_stop);
        send(target, Signal::CONT);
        eventually("both to go on", || both.iter().all(|&pid| state(pid) == Some('S')));
    }
    holder.end_input().exits(0).is_silent();
}
