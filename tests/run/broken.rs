//! A hold of `fairlock acquire` that is broken stays broken, and one that only meets an outage is not.

use fairlock::Outcome;
use rustix::process::Signal;

use super::rig::{Rig, answered, is_alive, send};
use crate::support::eventually;

everywhere!(no_step_runs_once_the_keeper_has_gone, a_release_from_another_machine_tells_the_truth);

/// As on another machine, the keeper can be neither reached nor known to be dead with these variables.
const ELSEWHERE: &str = r"export $(sed -E 's/HELD=1\.[0-9]+/HELD=1.7/' held)";

fn no_step_runs_once_the_keeper_has_gone(rig: &Rig) {
    for signal in [Signal::TERM, Signal::KILL] {
        let keeper = rig.acquire("--also y --ttl 6 --max-hold 10m");
        send(keeper, signal);
        eventually("the keeper to end", || !is_alive(keeper));
        for step in [
            "run x echo ran",
            "run y echo ran",
            "run z --also x echo ran",
            "acquire x --max-hold 1m",
            "check",
            "check x $FAIRLOCK_FENCE",
            "release",
            "release --failed",
            "release x $FAIRLOCK_TICKET",
            "run x echo ran",
        ] {
            rig.step(&format!("fairlock {step}; exit")).exits(76).says("its keeper was").prints("");
        }
        rig.step("env -u FAIRLOCK_HELD fairlock release x $FAIRLOCK_TICKET").exits(76);
        rig.step("fairlock run z true && fairlock run --url ./other x true").exits(0);
    }
}

fn a_release_from_another_machine_tells_the_truth(rig: &Rig) {
    for (option, outcome) in [("", Outcome::Ok), ("--failed", Outcome::Failed)] {
        rig.acquire("--record --max-hold 10m");
        rig.shell(&format!("{ELSEWHERE}; fairlock run x echo ran")).exits(76).says("out of reach").prints("");
        rig.shell(&format!("{ELSEWHERE}; fairlock release {option}")).exits(0).is_silent();
        assert_eq!(rig.last_outcome(), outcome);
        rig.step("fairlock release && fairlock run x true").exits(0).is_silent();
    }
    send(rig.acquire("--record --ttl 6 --max-hold 10m"), Signal::KILL);
    rig.shell(&format!("{ELSEWHERE}; fairlock release")).exits(76);
    assert!(!rig.fairlock("status").exits(0).stdout().contains("holding"));
}

#[test]
fn a_script_that_has_been_told_of_a_loss_can_acquire_again() {
    let rig = &Rig::local();
    send(rig.acquire("--max-hold 10m"), Signal::KILL);
    let again = "held=$(fairlock acquire x --max-hold 1m) && export $held && fairlock run x echo ran";
    rig.step(&format!("fairlock release; {again} && fairlock release")).exits(0).prints("ran\n");
}

#[test]
fn a_step_that_comes_after_the_release_cannot_drop_the_rank() {
    for release in ["fairlock release", "env -u FAIRLOCK_HELD fairlock release x $FAIRLOCK_TICKET"] {
        let rig = &Rig::local();
        rig.acquire("--supersede=3 --max-hold 10m");
        rig.step(release).exits(0);
        rig.step("fairlock run x echo ran").exits(76).says("had a rank").prints("");
        rig.step("fairlock run y true && fairlock run x --supersede=4 true").exits(0);
        rig.step("fairlock run x --supersede=3 echo ran").exits(79).prints("");
    }
}

#[test]
fn a_check_covers_the_hold_of_an_earlier_acquire() {
    let rig = &Rig::local();
    let keeper = rig.acquire("--max-hold 10m");
    rig.step("fairlock acquire y --max-hold 1m > next; mv next held").exits(0);
    rig.step("fairlock check").exits(0);
    send(keeper, Signal::KILL);
    eventually("the keeper to end", || !is_alive(keeper));
    rig.step("fairlock check").exits(76).says("\"x\"");
    rig.step("fairlock release").exits(0);
}

#[test]
fn the_variables_do_not_grow_with_each_hold() {
    let rig = &Rig::local();
    let script = "for _ in 1 2 3; do export $(fairlock acquire x --pid $$); fairlock release; done";
    rig.shell(&format!("{script}; echo $FAIRLOCK_HELD | grep -o kept")).exits(0).prints("kept\n");
}

#[test]
#[ignore = "needs root"]
fn the_ledger_stays_small_and_is_never_another_users_file() {
    let rig = &Rig::local();
    rig.script(
        "script",
        r#"mount -t tmpfs none /dev/shm; ledger=/dev/shm/fairlock-0.holds
        hold() ( export $(fairlock acquire x --max-hold 1m); fairlock release; fairlock release; echo $? )
        truncate -s 2097100 $ledger; hold; ls /dev/shm; du -k $ledger | cut -f1
        chown 65534 $ledger; hold"#,
    );
    let printed = "0\nfairlock-0.holds\nfairlock-0.holds.old\n4\n76\n";
    rig.shell("unshare -m bash script").exits(0).prints(printed).says("no release of it is known");
}

#[cfg(any(feature = "zookeeper", feature = "etcd"))]
mod in_an_outage {
    use std::time::Duration;

    use super::*;
    use crate::run::outages::detour;
    use crate::run::rig::STUBBORN;
    use crate::support::{Cluster, unique_root};

    on_services!(
        a_keeper_with_no_step_rides_it_out,
        a_keeper_whose_session_has_expired_is_broken,
        a_script_is_ended_within_the_lease,
        a_stopped_keeper_keeps_its_lease,
    );

    fn quoted(words: &str) -> String {
        words.replace('&', r"\&")
    }

    fn a_keeper_with_no_step_rides_it_out(shared: &Rig) {
        let cluster = Cluster::builder(shared.cluster.unwrap().service()).fsync(true).start();
        let rig = Rig::at(&cluster, unique_root());
        rig.acquire("--record --ttl 8 --max-hold 10m");
        let fence = rig.tickets("x")[0].fence().unwrap();
        cluster.member(0).kill();
        std::thread::sleep(Duration::from_secs(10));
        let mut step = rig.step("fairlock run x printenv FAIRLOCK_FENCE");
        rig.step("fairlock run x -w 0.5 echo ran").exits(69).prints("");
        assert_eq!(step.stdout(), "");
        cluster.member(0).restart();
        step.exits(0).prints(&format!("{fence}\n"));
        rig.step("fairlock release").exits(0);
        assert_eq!(rig.last_outcome(), Outcome::Ok);
    }

    fn a_keeper_whose_session_has_expired_is_broken(rig: &Rig) {
        let (proxy, words) = detour(rig);
        let words = quoted(&words);
        rig.shell(&format!("fairlock acquire {words} --max-hold 10m > held")).exits(0);
        proxy.swallow();
        rig.run("x", "true").exits(0);
        let mut step = rig.step(&format!("fairlock run {words} echo ran"));
        proxy.heal();
        step.exits(76).prints("");
        rig.step("fairlock run x echo ran").exits(76).prints("");
    }

    fn a_script_is_ended_within_the_lease(rig: &Rig) {
        let (proxy, words) = detour(rig);
        let words = quoted(&words);
        let script = rig.shell(&format!("held=$(fairlock acquire {words} --grace 10m --pid $$); {STUBBORN}"));
        script.await_output("up");
        let successor = rig.successor();
        proxy.swallow();
        rig.assert_clean_succession(successor);
    }

    fn a_stopped_keeper_keeps_its_lease(rig: &Rig) {
        send(rig.acquire("--ttl 6 --max-hold 10m"), Signal::STOP);
        answered(|| rig.run("x -w 8", "true")).exits(75);
        rig.step("fairlock release").exits(0);
    }
}
