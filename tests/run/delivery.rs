//! A signal reaches the job once, however it was sent.

use rustix::process::{Signal, kill_process};

use super::rig::{IDLE, Rig, Run, tree};

everywhere!(
    a_clean_up_finishes_under_timeout,
    a_clean_up_finishes_under_a_group_kill,
    a_clean_up_finishes_under_a_kill_of_every_process,
);

/// A second TERM would end it before it has cleaned up.
const TIDY: &str = "trap 'trap - TERM; sleep 0.2 && echo clean; exit 0' TERM; echo up; read -r _";

fn kill_every_process(run: &Run, signal: Signal) {
    // Like systemd, which does not mind one that has gone.
    tree(run.pid()).into_iter().for_each(|pid| _ = kill_process(pid, signal));
}

fn fifty_clean_ups(rig: &Rig, wrapper: &str, end: fn(&Run), code: i32) {
    rig.script("tidy", TIDY);
    for _ in 0..10 {
        let runs =
            [0, 1, 2, 3, 4].map(|name| rig.shell(&format!("exec {wrapper} fairlock run x{name} sh tidy")));
        runs.iter().for_each(|run| run.await_output("up"));
        runs.iter().for_each(end);
        runs.into_iter().for_each(|mut run| _ = run.exits(code).prints("up\nclean\n"));
    }
}

fn a_clean_up_finishes_under_timeout(rig: &Rig) {
    fifty_clean_ups(rig, "timeout 1000", |timeout| timeout.signal(Signal::ALARM), 124);
}

fn a_clean_up_finishes_under_a_group_kill(rig: &Rig) {
    fifty_clean_ups(rig, "", |run| run.signal_group(Signal::TERM), 0);
}

fn a_clean_up_finishes_under_a_kill_of_every_process(rig: &Rig) {
    fifty_clean_ups(rig, "", |run| kill_every_process(run, Signal::TERM), 0);
}

const SENDERS: [fn(&Run, Signal); 3] = [Run::signal, Run::signal_group, kill_every_process];

#[test]
fn a_command_behind_a_gate_gets_term_once() {
    let rig = Rig::local();
    rig.script("tidy", TIDY);
    for send in SENDERS {
        let mut run = rig.fairlock("fence gate 1 sh tidy");
        run.await_output("up");
        send(&run, Signal::TERM);
        run.exits(0).prints("up\nclean\n");
    }
}

/// The job's own shell dies of TERM, while `tidy` runs below it.
fn a_descendant_cleans_up(job: &str, tidy: &str) {
    let rig = Rig::local();
    rig.script("tidy", tidy);
    for send in SENDERS {
        let mut run = rig.hold("x", job);
        send(&run, Signal::TERM);
        run.exits(143).prints("up\nclean\n");
    }
}

#[test]
fn what_a_job_started_gets_term_once_although_the_job_dies_of_it() {
    a_descendant_cleans_up("sh tidy; true", TIDY);
}

#[test]
fn a_nested_job_gets_term_once() {
    a_descendant_cleans_up("fairlock run y sh tidy; true", &TIDY.replace("0.2", "0.6"));
}

#[test]
fn a_signal_to_the_group_is_not_lost_while_a_gated_command_starts() {
    let rig = Rig::local();
    for _ in 0..20 {
        let mut run = rig.fairlock("fence gate 1 sleep 1000");
        while tree(run.pid()).len() < 2 && run.is_running() {}
        run.signal_group(Signal::TERM);
        run.exits(143);
    }
}

#[test]
fn signals_that_are_meant_for_a_program_reach_the_job() {
    let rig = Rig::local();
    let signals =
        [(Signal::USR1, "USR1"), (Signal::USR2, "USR2"), (Signal::ALARM, "ALRM"), (Signal::WINCH, "WINCH")];
    for (signal, name) in signals {
        rig.script("job", &format!("trap 'exit 7' {name}; {IDLE}"));
        for words in ["run x sh job", "fence gate 1 sh job"] {
            let mut run = rig.fairlock(words);
            run.await_output("up");
            run.signal(signal);
            run.exits(7).is_silent();
        }
    }
}

#[test]
fn every_way_to_start_a_command_hands_down_the_callers_signal_state() {
    let rig = Rig::local();
    let (caller, show) =
        ("env --ignore-signal=PIPE,CHLD,HUP --block-signal=USR2", "grep ^Sig[BI] /proc/self/status");
    let mut bare = rig.shell(&format!("{caller} {show}; {caller} /bin/sh -c 'exec {show}' >&2"));
    let (direct, by_shell) = (bare.exits(0).stdout(), bare.stderr());
    for words in ["run x", "fence gate 1"] {
        rig.shell(&format!("{caller} fairlock {words} {show}")).exits(0).prints(&direct);
    }
    assert_eq!(
        rig.shell(&format!("{caller} fairlock run x --ready 'exec {show}' true")).exits(0).stderr(),
        by_shell
    );
}
