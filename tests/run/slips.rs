//! Slips that would give another lock than was meant, or none.

use super::rig::Rig;

#[test]
fn an_empty_variable_for_the_name_does_not_lock_the_program() {
    let rig = Rig::local();
    rig.shell("fairlock run $UNSET -- echo touch oops").exits(64).says("\"echo\" is a program");
    assert!(!rig.path("oops").exists());
    for words in
        ["run -- x echo ran", "run -- echo -- echo ran", "run echo -- echo ran", "run -- -x echo ran"]
    {
        rig.fairlock(words).exits(0).prints("ran\n").is_silent();
    }
}

#[test]
fn a_lock_in_memory_is_warned_of_and_never_suggested() {
    let rig = Rig::local();
    rig.run("x --url mem://a", "true").exits(0).says("excludes nobody");
    for url in ["nowhere", "redis://127.0.0.1/a", ""] {
        assert!(!rig.run(&format!("x --url={url}"), "true").exits(64).stderr().contains("mem://"), "{url}");
    }
}

#[test]
fn reading_a_mistyped_directory_says_so_and_makes_nothing() {
    let rig = Rig::local();
    for (words, code) in [("status", 0), ("status x --json", 0), ("check x 1", 76), ("revoke x", 0)] {
        rig.fairlock(&format!("{words} --url ./mistyped")).exits(code).says("no such store");
        assert!(!rig.path("mistyped").exists(), "{words}");
    }
}

#[test]
fn a_name_that_is_a_file_is_warned_of() {
    let rig = Rig::local();
    rig.touch("x.lock");
    rig.run("x.lock", "true").exits(0).says("flock");
    rig.run(rig.path("x.lock").to_str().unwrap(), "true").exits(0).says("flock");
    rig.script("deploy", "true");
    rig.fairlock("run deploy ./deploy").exits(0).is_silent();
}

#[test]
fn sudo_is_warned_of_where_it_changes_the_directory() {
    let rig = Rig::local();
    let status = "SUDO_UID=54321 fairlock status no-such-lock";
    rig.shell(&format!("unset FAIRLOCK_URL; {status}")).exits(0).says("fairlock-54321");
    rig.run("x", "true").exits(0);
    rig.shell(status).exits(0).is_silent();
}

#[test]
fn run_and_fence_take_the_same_scripts_and_name_what_is_wrong_with_the_rest() {
    let rig = Rig::local();
    rig.script("bare", "echo ran\n");
    rig.script("crlf", "#!/bin/sh\r\necho ran\r\n");
    rig.script("foreign", "#!/no/such/shell\n");
    for words in ["run x", "fence gate 1"] {
        rig.fairlock(&format!("{words} ./bare")).exits(0).prints("ran\n");
        rig.fairlock(&format!("{words} ./crlf")).exits(127).says("carriage return");
        rig.fairlock(&format!("{words} ./foreign")).exits(127).says("/no/such/shell");
    }
}

#[test]
fn help_tells_of_passwords_and_fails_if_it_cannot_be_written() {
    let rig = Rig::local();
    for words in ["--help", "man"] {
        let text = rig.fairlock(words).exits(0).stdout();
        assert!(text.contains("password_file=") && text.contains("ca="), "{words}");
    }
    rig.shell("fairlock --help > /dev/full").exits(74);
}

#[test]
fn a_cleaner_that_heeds_flock_spares_a_directory_in_use() {
    let rig = Rig::local();
    let mut holder = rig.hold("x", crate::run::rig::IDLE);
    rig.shell("flock -n locks/fairlock.d true").exits(1);
    holder.end_input().exits(0);
    rig.shell("flock -n locks/fairlock.d true").exits(0);
}
