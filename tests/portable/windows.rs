//! Drives, batch files and exit codes.

use std::fs;

use super::rig::{FAIRLOCK, Rig, is_alive, kill, run};
use super::supervision::{
    WITH_A_GRANDCHILD, assert_dead_once_the_ticket_goes, assert_exit_ends_the_rest,
    assert_next_found_it_dead, holder_and_next,
};
use crate::support::{Signal, child_named, signal};

#[test]
fn every_spelling_of_a_directory_has_the_same_locks() {
    let rig = Rig::new();
    let _guard = rig.client().mutex("job").unwrap().lock().wait().unwrap();
    let forward = rig.url.replace('\\', "/");
    for url in
        [&rig.url, &rig.url.to_uppercase(), &forward, &format!("file:///{forward}"), r".\locks", "./LOCKS/"]
    {
        let mut command = rig.command("run -n job", &["note never"]);
        command.env("FAIRLOCK_URL", url);
        run(command).expect(75, "job");
    }
    assert!(!rig.client().address().starts_with('\\'));
}

#[test]
fn a_directory_that_depends_on_the_current_drive_is_refused() {
    let rig = Rig::new();
    for url in ["/locks", r"\locks", "C:locks"] {
        rig.run(&format!("run --url {url} job"), &["note never"]).expect(64, "current drive");
    }
}

#[test]
fn what_cmd_leaves_in_an_address_is_refused() {
    let rig = Rig::new();
    for (url, cause) in [
        (r"C:\%UNSET%\locks", "not expanded"),
        (r"%UNSET%\locks", "not expanded"),
        (r#".\locks""#, "a quote"),
    ] {
        rig.run(&format!("run --url {url} job"), &["note never"]).expect(64, cause);
    }
}

#[test]
fn the_hint_for_lifting_a_reservation_works_in_cmd() {
    let rig = Rig::new();
    let mut reserve = rig.command("reserve --label x", &[]);
    reserve.arg(r"my lock\a&b");
    run(reserve).expect(0, "");
    let status = rig.run("status", &[]).expect(0, "lifts it");
    let hint = status.split('`').nth(1).unwrap().replacen("fairlock", FAIRLOCK, 1);
    fs::write(rig.path("lift.cmd"), hint).unwrap();
    rig.run("run other lift", &[]).expect(127, r"write .\ before it");
    rig.run(r"run other .\lift", &[]).expect(0, "");
    assert_eq!(rig.client().names().unwrap(), [""; 0]);
}

#[test]
fn the_default_directory_is_in_the_profile_whatever_the_variables_say() {
    let rig = Rig::new();
    let mut command = rig.command("status --json", &[]);
    command.env_remove("FAIRLOCK_URL").env("USERPROFILE", rig.path("")).env("HOME", rig.path(""));
    let status: serde_json::Value = serde_json::from_str(&run(command).expect(0, "")).unwrap();
    assert_eq!(status["url"], format!(r"{}\.fairlock", std::env::var("USERPROFILE").unwrap()));
}

#[test]
fn a_batch_file_is_found_on_the_path() {
    let rig = Rig::new();
    fs::write(rig.path("greet.cmd"), "@echo hello %~1\r\n@exit 6\r\n").unwrap();
    let mut command = rig.command("run job greet", &[]);
    command.arg("to you").env("PATH", rig.path(""));
    run(command).expect(6, "hello to you");
}

#[test]
fn an_exit_code_keeps_all_of_its_bits() {
    let rig = Rig::new();
    rig.run("run --record job", &["exit 256"]).expect(256, "");
    rig.run("log job", &[]).expect(0, "failed");
    rig.run("flock file", &["exit -2"]).expect(-2, "");
}

#[test]
fn a_job_that_fails_may_have_been_killed_and_so_leaves_nothing() {
    assert_exit_ends_the_rest(1);
}

#[test]
fn the_job_of_a_run_that_is_killed_with_its_guard_keeps_the_lock_until_it_is_dead() {
    let rig = Rig::new();
    let [mut holder, mut next] = holder_and_next(&rig, "run job", &WITH_A_GRANDCHILD);
    signal(&child_named(&holder, "fairlock.exe"), Signal::KILL);
    kill(&mut holder);
    assert_dead_once_the_ticket_goes(&rig, &holder);
    assert_next_found_it_dead(&rig, &mut next);
}

#[test]
fn the_lock_on_a_file_or_a_gate_outlasts_the_process_that_was_started() {
    for words in ["flock file", "fence file 7"] {
        let rig = Rig::new();
        let mut front = rig.start(words, &WITH_A_GRANDCHILD);
        rig.wait_for_file("started");
        let deputy = child_named(&front, "fairlock.exe");
        signal(&deputy, Signal::STOP);
        kill(&mut front);
        let file = fs::File::open(rig.path("file")).unwrap();
        assert!(file.try_lock().is_err() && is_alive(&rig.path("grandchild")));
        signal(&deputy, Signal::CONT);
        while file.try_lock().is_err() {}
        assert!(!is_alive(&rig.path("grandchild")));
    }
}

#[test]
fn a_locked_file_cannot_be_removed() {
    let rig = Rig::new();
    let _guard =
        fairlock::blocking::FileLock::new(rig.path("file")).queue_at(&rig.url).lock().wait().unwrap();
    fs::remove_file(rig.path("file")).unwrap_err();
}

#[test]
fn a_grace_is_refused() {
    Rig::new().run("run --grace 5s job", &["note never"]).expect(64, "--grace needs Linux or macOS");
}
