//! The command line, and the exit codes that need no second contender.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use super::rig::{FAIRLOCK, IDLE, Rig};

everywhere!(the_jobs_outcome_is_passed_on_in_silence, verbose_explains_each_step);

fn the_jobs_outcome_is_passed_on_in_silence(rig: &Rig) {
    for code in [0, 1, 75, 130, 255] {
        rig.run("x -E 9", &format!("echo out; exit {code}")).exits(code).prints("out\n").is_silent();
    }
    rig.run("x", "kill -TERM $$").exits(143).is_silent();
    rig.run("x", "kill -KILL $$").exits(137).is_silent();
    rig.run("x", "kill -INT $$").dies_by(Signal::INT);
    assert_eq!(rig.tickets("x"), []);
}

fn verbose_explains_each_step(rig: &Rig) {
    let mut run = rig.run("-v x", "true");
    run.exits(0)
        .prints("")
        .says(rig.url.split('?').next().unwrap().split("://").last().unwrap())
        .says("holding")
        .says("started the job")
        .says("released");
}

/// The library's lines come from a thread of their own, which is held up here as on a busy machine.
#[test]
#[ignore = "needs strace"]
fn the_last_line_is_written_before_the_run_ends() {
    let rig = Rig::local();
    let slowed = "strace -fo trace -e trace=sendmsg -e inject=sendmsg:delay_enter=30ms";
    rig.shell(&format!("{slowed} fairlock run -v x true")).exits(0).says("released");
}

#[test]
fn a_command_that_cannot_be_run_is_named() {
    let rig = Rig::local();
    rig.touch("plain");
    rig.fairlock("run x no-such-command").exits(127).says("no-such-command");
    rig.fairlock("run x ./plain").exits(126).says("./plain");
    rig.fairlock("run x /").exits(126);
    assert_eq!(rig.tickets("x"), []);
}

#[test]
fn options_end_where_the_command_begins() {
    let rig = Rig::local();
    let print = "printf [%s] -n --url y -v -- --help -c";
    for before in ["run x", "run x --", "run -n x", "run x -w5 --", "run x --label l"] {
        rig.fairlock(&format!("{before} {print}"))
            .exits(0)
            .prints("[-n][--url][y][-v][--][--help][-c]")
            .is_silent();
    }
    for words in ["--url ./other run -v x true", "run --url ./other -v x true", "run x -v --url ./other true"]
    {
        rig.fairlock(words).exits(0).says("/other");
    }
}

/// The lock is held, so a run that got as far as the queue would wait.
#[test]
fn bad_input_is_refused_before_any_wait() {
    let rig = Rig::local();
    let _holder = rig.hold("x", IDLE);
    let long_label = format!("x --label {} true", "l".repeat(5000));
    for (words, complaint) in [
        ("x", "required"),
        ("x -c true true", "cannot be used with"),
        ("-s -x x true", "cannot be used with"),
        ("-s --slots 2 x true", "cannot be used with"),
        ("-n -w 1 x true", "cannot be used with"),
        ("-v -q x true", "cannot be used with"),
        ("x --bogus true", "--bogus"),
        ("--slots 0 x true", "1..=4096"),
        ("--slots -1 x true", "1..=4096"),
        ("-E 256 x true", "0..=255"),
        ("-w soon x true", "such as"),
        ("-w -1 x true", "negative"),
        ("--ttl 0 x true", "TTL"),
        ("--max-hold 0 x true", "zero"),
        ("--connect-timeout 0 x true", "zero"),
        ("--url nowhere:1 x true", "invalid address"),
        ("x/../y true", "invalid lock name"),
        ("x --also y//z true", "invalid lock name"),
        ("x --also /x/ true", "named twice"),
        (&long_label, "label"),
    ] {
        rig.fairlock(&format!("run {words}")).exits(64).says(complaint).prints("");
    }
}

#[test]
#[cfg(all(feature = "zookeeper", feature = "etcd"))]
fn a_closed_port_is_unreachable() {
    let (rig, port) = (Rig::local(), crate::support::Port::reserve());
    for scheme in ["zk", "etcd"] {
        let words = format!("--url {scheme}://{}/locks -w 0.5 -E 0 -q x", port.address());
        rig.run(&words, "echo ran").exits(69).says(&port.address().to_string()).prints("");
    }
}

#[test]
fn a_store_that_cannot_be_written_is_an_io_error() {
    let rig = Rig::local();
    rig.shell("trap '' XFSZ; (ulimit -f 0; fairlock run x echo ran) 2>&1 | cat >&2; exit ${PIPESTATUS[0]}")
        .exits(74)
        .says("locks")
        .prints("");
}

#[test]
fn a_directory_that_we_may_not_write_is_denied() {
    let rig = Rig::local();
    std::fs::create_dir(rig.path("closed")).unwrap();
    std::fs::set_permissions(rig.path("closed"), PermissionsExt::from_mode(0o555)).unwrap();
    let mut command = rig.program(FAIRLOCK);
    command.args(["run", "--url", "./closed", "x", "echo", "ran"]);
    // SAFETY: this is one system call. It takes root's leave to write anywhere, and fails for other users.
    unsafe {
        command.pre_exec(|| {
            let _ = rustix::thread::remove_capability_from_bounding_set(
                rustix::thread::CapabilitySet::DAC_OVERRIDE,
            );
            Ok(())
        });
    }
    rig.spawn(command).exits(77).says("closed").prints("");
}

#[test]
#[cfg(feature = "zookeeper")]
#[ignore = "needs ZooKeeper"]
fn a_lock_that_another_user_has_closed_is_denied() {
    let rig = Rig::on(crate::support::Service::ZooKeeper);
    let login = |password| rig.url.replace("://", &format!("://ann:{password}@")) + "?acl=creator";
    let _holder = rig.hold(&format!("--url {} x", login("right")), &format!("! env | grep right && {IDLE}"));
    let mut refused = rig.run(&format!("-v --url {} x", login("guess")), "echo ran");
    assert!(!refused.exits(77).prints("").stderr().contains("guess"));
}
