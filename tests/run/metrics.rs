//! `status --prometheus`, and the alert rules of the docs, by Prometheus's own tool.

use std::fs;

use super::rig::{IDLE, Rig};
use crate::support::{Port, servers, wait_for};

everywhere!(a_record_gives_its_last_outcome_and_its_last_success);

fn gauges(rig: &Rig, words: &str) -> String {
    rig.fairlock(&format!("status --prometheus {words}")).exits(0).stdout()
}

#[track_caller]
fn value(gauges: &str, series: &str) -> f64 {
    let found = gauges.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in {gauges}")).parse().unwrap()
}

fn a_record_gives_its_last_outcome_and_its_last_success(rig: &Rig) {
    rig.run("jobs/good --record", "true").exits(0);
    rig.run("jobs/good --record", "false").exits(1);
    rig.run("never --record", "false").exits(1);
    let _running = rig.hold("jobs/good --record", IDLE);
    let all = gauges(rig, "");
    let outcome =
        |outcome| value(&all, &format!(r#"fairlock_last_outcome{{name="jobs/good",outcome="{outcome}"}}"#));
    assert_eq!(
        (value(&all, "fairlock_up"), ["ok", "failed", "interrupted"].map(outcome)),
        (1.0, [0.0, 1.0, 0.0])
    );
    let ended = rig.history("jobs/good")[0].ended().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    let success = |name| value(&all, &format!(r#"fairlock_last_success_timestamp_seconds{{name="{name}"}}"#));
    assert_eq!([success("jobs/good"), success("never")], [ended.as_millis() as f64 / 1000.0, 0.0]);
    for words in ["jobs -r", "jobs/good"] {
        let some = gauges(rig, words);
        assert!(
            some.contains("fairlock_last_outcome{name=\"jobs/good\"") && !some.contains("never"),
            "{some}"
        );
    }
}

#[test]
#[cfg(feature = "etcd")]
fn a_store_that_does_not_answer_is_a_measurement_and_a_bad_address_is_not() {
    let (rig, port) = (&Rig::local(), Port::reserve());
    let mut down =
        rig.fairlock(&format!("status --prometheus --connect-timeout 0.2 --url etcd://{}/r", port.address()));
    assert_eq!(value(&down.exits(0).says("etcd://").stdout(), "fairlock_up"), 0.0);
    let mut missing = rig.fairlock("status --prometheus --url ./typo");
    assert_eq!(value(&missing.exits(0).says("no such store").stdout(), "fairlock_up"), 0.0);
    rig.fairlock("status --prometheus --url nowhere").exits(64).prints("");
}

#[test]
fn a_reservation_is_no_stuck_holder() {
    let rig = &Rig::local();
    rig.fairlock("reserve x --label freeze").exits(0);
    let all = wait_for("it to age", || {
        Some(gauges(rig, ""))
            .filter(|all| value(all, r#"fairlock_longest_reservation_seconds{name="x"}"#) > 0.0)
    });
    let of = |gauge| value(&all, &format!(r#"fairlock_{gauge}{{name="x"}}"#));
    assert_eq!(["holders", "reservations", "longest_hold_seconds"].map(of), [1.0, 1.0, 0.0]);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_gauges_and_the_alerts_fire() {
    const CASES: &str = include_str!("alerts.yml");
    let (rig, promtool) = (&Rig::local(), servers::program("promtool"));
    rig.run("report --once today", "true").exits(0);
    let _runs = (rig.hold(r#"x --also a"}\é --record"#, IDLE), rig.join("x", "true"));
    rig.shell(&format!("set -o pipefail; fairlock status --prometheus | {promtool} check metrics"))
        .exits(0)
        .is_silent();

    let all = gauges(rig, "");
    let inputs = Vec::from_iter(CASES.lines().filter_map(|line| Some(line.split_once("- series: ")?.1)));
    assert!(inputs.len() == 5 && inputs.iter().all(|series| value(&all, series) >= 0.0));
    fs::write(rig.path("rules.yml"), include_str!("../../docs/how-to/alerts.yml")).unwrap();
    fs::write(rig.path("cases.yml"), CASES).unwrap();
    rig.shell(&format!("{promtool} check rules rules.yml && {promtool} test rules cases.yml")).exits(0);
}
