//! Who runs when.

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{IDLE, Rig, Run, answered, await_stop, is_alive, pid};
use crate::support::eventually;

everywhere!(
    twenty_jobs_run_in_order_one_at_a_time,
    a_busy_lock_is_reported_and_no_ticket_is_left,
    readers_enter_together_and_do_not_pass_a_writer,
    thirty_jobs_share_four_slots,
    several_locks_are_held_together_in_any_order,
    an_unready_job_is_passed_and_served_later,
    a_stopped_waiter_steps_back,
);

fn twenty_jobs_run_in_order_one_at_a_time(rig: &Rig) {
    let mut first = rig.hold("x", IDLE);
    let job = |n| format!("mkdir inside && echo {n} $FAIRLOCK_FENCE >> log && sleep 0.01 && rmdir inside");
    let mut jobs: Vec<_> = (0..20).map(|n| rig.join(&format!("x --label job-{n}"), &job(n))).collect();

    let status: Value = serde_json::from_str(&rig.fairlock("status x --json").exits(0).stdout()).unwrap();
    let tickets = status["locks"][0]["tickets"].as_array().unwrap();
    assert_eq!((tickets.len(), &tickets[0]["state"]), (21, &"holding".into()));
    for (n, (ticket, job)) in tickets[1..].iter().zip(&jobs).enumerate() {
        assert_eq!(ticket["state"], "waiting");
        assert_eq!(ticket["label"], format!("job-{n}"));
        assert_eq!(ticket["pid"], job.pid().as_raw_pid());
    }

    first.end_input().exits(0).is_silent();
    jobs.iter_mut().for_each(|job| _ = job.exits(0).is_silent());
    let numbers: Vec<u64> = rig.read("log").split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert!(numbers.iter().step_by(2).copied().eq(0..20), "{numbers:?}");
    assert!(numbers[1..].iter().step_by(2).is_sorted_by(|a, b| a < b), "{numbers:?}");
    assert_eq!(rig.tickets("x"), []);
}

fn a_busy_lock_is_reported_and_no_ticket_is_left(rig: &Rig) {
    let _holder = rig.hold("x", IDLE);
    rig.run("-n x", "echo ran").exits(75).says("busy").prints("");
    rig.run("-w 0 x", "echo ran").exits(75).says("busy").prints("");
    answered(|| rig.run("x -w 2", "echo ran")).exits(75).says("timed out").prints("");
    rig.run("-nq -E 0 x", "echo ran").exits(0).is_silent().prints("");
    assert_eq!(rig.tickets("x").len(), 1);
}

fn readers_enter_together_and_do_not_pass_a_writer(rig: &Rig) {
    let readers = [rig.hold("-s x", IDLE), rig.hold("--shared x", IDLE)];
    let mut writer = rig.join("-x x", "echo writer >> log");
    let mut late = rig.join("-s x", "echo reader >> log");
    for mut reader in readers {
        assert_eq!(rig.read("log"), "");
        reader.end_input().exits(0);
    }
    writer.exits(0);
    late.exits(0);
    assert_eq!(rig.read("log"), "writer\nreader\n");
}

/// Each job ends only when told to, so a slot that stayed idle would leave the test waiting.
fn thirty_jobs_share_four_slots(rig: &Rig) {
    let job =
        "mkdir slot$FAIRLOCK_SLOT && echo up $FAIRLOCK_SLOT && { read -r _; rmdir slot$FAIRLOCK_SLOT; }";
    let mut running: Vec<Run> = (0..4).map(|_| rig.hold("--slots 4 x", job)).collect();
    let waiting: Vec<Run> = (4..30).map(|_| rig.join("--slots 4 x", job)).collect();
    assert!(running.iter().map(Run::stdout).eq((0..4).map(|slot| format!("up {slot}\n"))));
    rig.run("--slots 5 x", "true").exits(78).says("4 slots");
    let mut random = fastrand::Rng::with_seed(4);
    for mut next in waiting {
        assert_eq!(next.stdout(), "");
        let mut leaving = running.swap_remove(random.usize(..4));
        leaving.end_input().exits(0);
        next.await_output("\n");
        next.prints(&leaving.stdout());
        running.push(next);
    }
    running.iter_mut().for_each(|job| _ = job.end_input().exits(0).is_silent());
}

fn several_locks_are_held_together_in_any_order(rig: &Rig) {
    let mut holder = rig.hold("-s x --also a --also /b/", "echo $FAIRLOCK_NAME up; read -r _; true");
    rig.run("-n -s x", "true").exits(0);
    rig.run("-n -s b", "true").exits(75);
    rig.run("-n 0 --also x", "true").exits(75);
    assert_eq!(rig.tickets("0"), []);
    let orders = ["a --also b", "b --also a", "x --also b", "b --also x --also a"];
    let runs = orders.map(|names| rig.run(names, "mkdir inside && sleep 0.01 && rmdir inside"));
    holder.end_input().exits(0).prints("x up\n");
    runs.into_iter().for_each(|mut run| _ = run.exits(0).is_silent());
}

fn an_unready_job_is_passed_and_served_later(rig: &Rig) {
    let mut holder = rig.hold("x", IDLE);
    let mut unready = rig.shell("exec fairlock run x --ready 'test -e ready' -c 'echo unready >> log'");
    eventually("a ticket", || rig.ticket_of(&unready).is_some());
    let mut ready = rig.join("x", "echo ready >> log");
    holder.end_input().exits(0);
    ready.exits(0);
    rig.touch("ready");
    unready.exits(0).is_silent();
    assert_eq!(rig.read("log"), "ready\nunready\n");
    rig.run("-n --ready false x", "echo ran").exits(75).says("not ready").prints("");
}

fn a_stopped_waiter_steps_back(rig: &Rig) {
    let mut holder = rig.hold("x", IDLE);
    let mut stopped = rig.join("x", "echo stopped >> log");
    let mut behind = rig.join("x", "echo behind >> log");
    stopped.signal(Signal::STOP);
    await_stop(stopped.pid());
    holder.end_input().exits(0);
    behind.exits(0);
    assert_eq!(rig.read("log"), "behind\n");
    stopped.signal(Signal::CONT);
    stopped.exits(0).is_silent();
    assert_eq!(rig.read("log"), "behind\nstopped\n");
}

#[test]
fn a_readiness_check_has_none_of_the_jobs_streams() {
    let rig = Rig::local();
    let script = "echo input | fairlock run x --ready 'cat; echo checking' cat";
    rig.shell(script).exits(0).prints("input\n").says("checking");
}

#[test]
fn a_timeout_ends_a_readiness_check_that_hangs() {
    let rig = Rig::local();
    rig.shell("fairlock run x -w 2 --ready 'echo $$ > checker; exec sleep 1000' echo ran")
        .exits(75)
        .prints("");
    assert!(!is_alive(pid(&rig.read("checker"))));
}

#[test]
fn a_try_ends_a_readiness_check_that_hangs() {
    let rig = Rig::local();
    for outer in ["", "fairlock run x"] {
        let script =
            format!("{outer} fairlock run -n x --connect-timeout 2 --ready 'exec sleep 1000' echo ran");
        rig.shell(&script).exits(75).says("not ready").prints("");
        assert_eq!(rig.tickets("x"), []);
    }
}
