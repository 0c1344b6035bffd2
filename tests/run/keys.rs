//! The keys of `--once`, which are kept until they are forgotten.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::support::eventually;
use crate::support::pty::Terminal;

everywhere!(a_key_is_kept_until_it_is_forgotten, a_key_is_remembered_for_a_time, log_lists_the_records);

fn runs(rig: &Rig, options: &str) -> bool {
    rig.run(&format!("x {options}"), "echo ran").exits(0).is_silent().stdout() == "ran\n"
}

#[test]
fn a_key_outlasts_a_hundred_other_holds() {
    let rig = &Rig::local();
    assert!(runs(rig, "--once v1"));
    let mutex = fairlock::blocking::Client::connect(&rig.url).unwrap().mutex("x").unwrap();
    for _ in 0..100 {
        mutex.lock().record().wait().unwrap().release().unwrap();
    }
    assert!(rig.history("x").iter().all(|hold| hold.key().is_none()));
    assert!(!runs(rig, "--once v1"));
}

fn a_key_is_kept_until_it_is_forgotten(rig: &Rig) {
    assert!(runs(rig, "--once v1") && runs(rig, "--once v2") && !runs(rig, "--once v1"));
    rig.fairlock("log x --forget v1").exits(0).is_silent().prints("");
    rig.fairlock("log x --forget v1").exits(0).says("nothing to forget");
    assert!(runs(rig, "--once v1") && !runs(rig, "--once v1") && !runs(rig, "--once v2"));
    rig.fairlock("log x --forget v1").exits(0);
    assert!(rig.fairlock("log x").exits(0).stdout().contains("v1 (forgotten)"));
    rig.fairlock("log x --clear").exits(0);
    assert!(runs(rig, "--once v2"));
}

fn a_key_is_remembered_for_a_time(rig: &Rig) {
    assert!(runs(rig, "--once long --remember 1h") && runs(rig, "--once brief --remember 50ms"));
    eventually("the key to expire", || runs(rig, "--once brief"));
    assert!(!runs(rig, "--once long") && !runs(rig, "--once brief"));
}

fn log_lists_the_records(rig: &Rig) {
    rig.run("unrecorded", "true").exits(0);
    assert!(rig.fairlock("log").exits(0).stdout().starts_with("No lock has a record"));
    rig.run("db/é%2F --once v1", "true").exits(0);
    rig.run("db --record", "false").exits(1);
    let listed: Value = serde_json::from_str(&rig.fairlock("log --json").exits(0).stdout()).unwrap();
    assert_eq!(listed["records"][0], json!({"name": "db", "last_outcome": "failed", "last_success": null}));
    assert_eq!(listed["records"][1]["name"], "db/é%2F");
    assert!(listed["records"][1]["last_success"].is_string() && listed["records"][2].is_null());
    assert!(rig.fairlock("log").exits(0).stdout().contains("db/é%2F"));
}

#[test]
fn a_skipped_job_says_so_on_a_terminal_and_with_verbose() {
    const SKIPPED: &str = r#""v1" has been done under "x", so the job is skipped"#;
    let rig = &Rig::local();
    assert!(runs(rig, "--once v1"));
    rig.run("x --once v1 -v", "false").exits(0).says(SKIPPED);
    Terminal::shell(rig.program("bash"))
        .enter("fairlock run x --once v1 false")
        .expect(SKIPPED)
        .expect_code(0);
}

#[test]
fn bad_input_gets_64_and_leaves_nothing() {
    let rig = &Rig::local();
    for (words, cause) in [
        ("run x --remember 1h true", "--once"),
        ("run x --once v1 --remember 0 true", "zero"),
        ("run x --supersede=new true", "whole number"),
        ("run x --supersede=-1 true", "whole number"),
        ("run x --supersede=1.5 true", "whole number"),
        ("run x --supersede= true", "--supersede"),
        ("run x --supersede=18446744073709551616 true", "whole number"),
        ("run --supersede 7 x true", "--supersede=7"),
        ("run x --supersede 7 true", "--supersede=7"),
        ("reserve x", "--label"),
        ("reserve x --label ' '", "needs a label"),
        ("reserve x --label why --pool 0-3", "range"),
        ("reserve x --label why --slots 2 --take 3", "cannot take"),
        ("reserve x --label why --shared", "--shared"),
        ("log --forget v1", "NAME"),
        ("log --clear", "NAME"),
        ("log x --forget ''", "empty"),
        ("log x --forget v1", "no such store"),
        ("revoke x 1 --all", "--all"),
        ("revoke x --reason ''", "empty"),
        ("revoke x --force --reason $'a\\nb'", "one line"),
    ] {
        rig.shell(&format!("fairlock {words}")).exits(64).says(cause).prints("");
        assert!(!rig.path("locks").exists(), "{words}");
    }
}
