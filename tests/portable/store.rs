//! A local directory.

use std::fs;
use std::path::PathBuf;

use fairlock::ErrorKind;
use fairlock::blocking::{Client, Guard};

use super::rig::{Rig, kill};

fn lock(client: &Client, name: &str) -> fairlock::Result<Guard> {
    client.mutex(name)?.try_lock().wait()
}

fn only_file(rig: &Rig, extension: &str) -> PathBuf {
    let files = fs::read_dir(rig.path("locks/fairlock.d")).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|found| found == extension)));
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn names_that_a_file_system_would_confuse_or_refuse_are_all_different_locks() {
    let rig = Rig::new();
    let client = rig.client();
    let long = "n".repeat(200);
    let names = [
        "job", "Job", "JOB", "job.", "job ", "CON", "nul", r"a\b", "a/b", "a:b", "a*?", "\u{e9}", "e\u{301}",
        &long,
    ];
    let guards = names.map(|name| client.mutex(name).unwrap().try_lock().record().wait().unwrap());
    let other = rig.client();
    for name in names {
        assert_eq!(lock(&other, name).unwrap_err().kind(), ErrorKind::Busy, "{name}");
    }
    assert_eq!(other.names().unwrap().len(), names.len());
    guards.into_iter().for_each(|guard| guard.release().unwrap());
    let files = fs::read_dir(rig.path("locks/fairlock.d")).unwrap().map(|entry| entry.unwrap().file_name());
    let records = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".record")?.to_lowercase()));
    assert_eq!(std::collections::BTreeSet::from_iter(records).len(), names.len());
}

#[test]
fn a_store_of_linux_is_refused_and_left_alone() {
    let rig = Rig::new();
    let counter = "fairlock-counter 1 00009000000000000002 de23dc5a035b808d\n";
    for content in [counter, ""] {
        fs::create_dir_all(rig.path("locks/fairlock.d")).unwrap();
        fs::write(rig.path("locks/fairlock.d/counter"), content).unwrap();
        rig.run("run job", &["note never"]).expect(74, "another operating system");
        rig.run("status", &[]).expect(74, "another operating system");
        assert_eq!(fs::read_dir(rig.path("locks/fairlock.d")).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(rig.path("locks/fairlock.d/counter")).unwrap(), content);
    }
    fs::remove_file(rig.path("locks/fairlock.d/counter")).unwrap();
    rig.run("status", &[]);
    assert!(rig.path("locks/fairlock.d").exists());
    rig.run("run job", &["exit 0"]).expect(0, "");
}

#[test]
fn a_holder_whose_beacon_or_queue_is_moved_away_is_told() {
    for extension in ["bell", "queue"] {
        let rig = Rig::new();
        let client = rig.client();
        let guard = lock(&client, "job").unwrap();
        fs::rename(only_file(&rig, extension), rig.path("moved")).unwrap();
        assert_eq!(guard.lost().kind(), ErrorKind::Lost);
        drop(guard);
        let _again = client.mutex("job").unwrap().lock().wait().unwrap();
        assert_eq!(lock(&rig.client(), "job").unwrap_err().kind(), ErrorKind::Busy);
    }
}

#[test]
fn a_holder_whose_queue_is_emptied_is_told_and_the_next_has_a_higher_fence() {
    let rig = Rig::new();
    let guard = lock(&rig.client(), "job").unwrap();
    fs::write(only_file(&rig, "queue"), "").unwrap();
    assert_eq!(guard.lost().kind(), ErrorKind::Lost);
    assert!(lock(&rig.client(), "job").unwrap().fence() > guard.fence());
}

#[test]
fn a_damaged_queue_is_refused_until_those_who_may_be_in_it_have_gone() {
    let rig = Rig::new();
    let mut holder = rig.start("run job", &["make started", "await never"]);
    rig.wait_for_file("started");
    crate::support::signal(&holder, crate::support::Signal::STOP);
    fs::write(only_file(&rig, "queue"), [0; 2000]).unwrap();
    rig.run("run job", &["note never"]).expect(74, "damaged");
    kill(&mut holder);
    crate::support::eventually("the file to mend", || rig.run("run job", &["note ran"]).code == 0);
    assert_eq!(rig.log(), ["ran"]);
}

#[test]
fn a_copy_of_the_evidence_keeps_no_ticket_that_was_released() {
    let rig = Rig::new();
    let guard = lock(&rig.client(), "job").unwrap();
    let _copy = guard.keep_alive().unwrap().unwrap();
    guard.release().unwrap();
    lock(&rig.client(), "job").unwrap().release().unwrap();
}
