//! Beside Linux's own build and its last release: on one directory, and on each service.
//!
//! `scripts/ports.sh` sets the variables. Those that are for Windows name programs that Wine runs.

use std::ffi::OsString;
use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use super::rig::{FAIRLOCK, Rig, code_of, is_alive, kill, run};
use super::signals::guard_of;
use super::supervision::{WITH_A_GRANDCHILD, assert_next_found_it_dead, holder_and_next};
use crate::support::{
    Cluster, LIMIT, Service, Signal, TRIES, eventually, signal, spawn_bound, unique_root, wait_for,
};

fn variable(name: &str) -> OsString {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; run scripts/ports.sh"))
}

fn on(service: Service) -> Rig {
    let mut rig = Rig::new();
    rig.url = Cluster::shared(service).url(&unique_root());
    rig
}

fn under_wine(rig: &Rig, program: &str) -> Command {
    let mut command = rig.program(variable("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER"));
    command.arg(variable(program));
    command
}

fn on_linux(rig: &Rig, program: &str, words: &[&str]) -> Command {
    let mut command = rig.program(variable(program));
    command.args(words);
    command
}

#[test]
#[ignore = "needs Linux's own build and its last release"]
fn each_layout_of_a_directory_is_refused_by_the_other() {
    let rig = Rig::new();
    rig.run("run job", &["exit 0"]).expect(0, "");
    run(on_linux(&rig, "FAIRLOCK_TEST_LINUX", &["run", "job", "true"]))
        .expect(74, "another operating system");
    run(on_linux(&rig, "FAIRLOCK_TEST_RELEASED", &["run", "job", "true"])).expect(74, "format version 1001");

    let rig = Rig::new();
    run(on_linux(&rig, "FAIRLOCK_TEST_RELEASED", &["run", "job", "true"])).expect(0, "");
    rig.run("run job", &["exit 0"]).expect(74, "another operating system");
}

#[test]
#[ignore = "needs Linux's last release"]
fn of_two_layouts_that_race_for_a_new_directory_only_one_gets_it() {
    for _ in 0..30 {
        let rig = Rig::new();
        let mut runs = [variable("FAIRLOCK_TEST_RELEASED"), FAIRLOCK.into()].map(|program| {
            let mut command = rig.program(program);
            command.args(["run", "job", "true"]).stderr(Stdio::null());
            spawn_bound(command)
        });
        let mut codes = runs.each_mut().map(code_of);
        codes.sort_unstable();
        assert_eq!(codes, [0, 74]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stopped_run_has_its_job_ended_before_its_lease_is() {
    let rig = on(Service::Postgres);
    let [mut holder, mut next] = holder_and_next(&rig, "run --ttl 12s job", &WITH_A_GRANDCHILD);
    // As `pkill -STOP fairlock` does.
    rustix::process::kill_process(guard_of(&holder), Signal::STOP).unwrap();
    signal(&holder, Signal::STOP);
    assert_next_found_it_dead(&rig, &mut next);
    signal(&holder, Signal::CONT);
    assert_eq!(code_of(&mut holder), 76);
}

#[test]
#[ignore = "needs Wine and PostgreSQL"]
fn so_has_a_stopped_run_on_windows() {
    let rig = on(Service::Postgres);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut command = under_wine(&rig, "FAIRLOCK_TEST_WINDOWS");
    let python = format!("Z:{}", variable("FAIRLOCK_TEST_WINDOWS_PYTHON").display());
    let script = format!("import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)");
    command.args(["run", "--ttl", "8s", "job", &python, "-c", &script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut holder = spawn_bound(command);
    listener.set_nonblocking(true).unwrap();
    let (mut job, _) = wait_for("the job to call", || listener.accept().ok());
    job.set_nonblocking(true).unwrap();
    signal(&holder, Signal::STOP);
    let _next = rig.client().mutex("job").unwrap().lock().timeout(LIMIT).wait().unwrap();
    let is_connected = job.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    signal(&holder, Signal::CONT);
    assert!(!is_connected);
    assert_eq!(code_of(&mut holder), 76);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_outlives_many_leases_while_its_run_renews_them() {
    let rig = on(Service::Postgres);
    let mut holder = rig.start("run --ttl 4s job", &WITH_A_GRANDCHILD);
    rig.wait_for_file("started");
    let mut waits = (0..TRIES).map(|_| rig.run("run -w 9s job", &["note never"]));
    waits.find(|wait| wait.code != 69).expect("an answer in time").expect(75, "job");
    assert!(is_alive(&rig.path("grandchild")));
    kill(&mut holder);
    eventually("the job to end", || !is_alive(&rig.path("grandchild")));
}

/// They take turns to join, and each job adds its number and its fence to a file.
fn windows_and_linux_share_a_queue(service: Service) {
    let rig = on(service);
    let guard = rig.client().mutex("job").unwrap().lock().wait().unwrap();
    let mut runs = Vec::<Child>::new();
    for number in 1..=6 {
        let (mut command, fence) = match number % 2 {
            0 => (rig.program(variable("FAIRLOCK_TEST_LINUX")), "$FAIRLOCK_FENCE"),
            _ => (under_wine(&rig, "FAIRLOCK_TEST_WINDOWS"), "%FAIRLOCK_FENCE%"),
        };
        command.args([
            "run",
            "--record",
            "job",
            "-c",
            &format!("mkdir inside && echo {number} {fence} >>log && rmdir inside"),
        ]);
        runs.push(spawn_bound(command));
        rig.wait_for_queue("job", number + 1);
    }
    assert_eq!(rig.log(), [""; 0]);
    guard.release().unwrap();
    runs.iter_mut().for_each(|run| assert_eq!(code_of(run), 0));
    let parse = |line: &String| {
        line.split_once(' ')
            .map(|(number, fence)| (number.parse::<u32>().unwrap(), fence.parse::<u64>().unwrap()))
    };
    let (numbers, fences): (Vec<_>, Vec<_>) = rig.log().iter().filter_map(parse).unzip();
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6]);
    assert!(fences.is_sorted_by(|earlier, later| earlier < later), "{fences:?}");
}

#[test]
#[ignore = "needs Wine and PostgreSQL"]
fn windows_and_linux_share_a_queue_on_postgres() {
    windows_and_linux_share_a_queue(Service::Postgres);
}

#[test]
#[ignore = "needs Wine and ZooKeeper"]
fn windows_and_linux_share_a_queue_on_zookeeper() {
    windows_and_linux_share_a_queue(Service::ZooKeeper);
}

#[test]
#[ignore = "needs Wine and etcd"]
fn windows_and_linux_share_a_queue_on_etcd() {
    windows_and_linux_share_a_queue(Service::Etcd);
}

#[test]
#[ignore = "needs Wine, the wheel for Windows and PostgreSQL"]
fn the_wheel_for_windows_passes_its_tests() {
    let rig = on(Service::Postgres);
    let mut pytest = under_wine(&rig, "FAIRLOCK_TEST_WINDOWS_PYTHON");
    // trio does not run under Wine.
    pytest.args(["-B", "-m", "pytest", "--quiet", "-k", "not trio"]);
    if std::env::var_os("FAIRLOCK_TEST_LONG").is_none() {
        let topics = ["asyncio", "filelock", "locks", "peers", "records"];
        pytest.args(topics.map(|topic| format!("python/tests/test_{topic}.py")));
    }
    pytest
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("FAIRLOCK_TEST_POSTGRES", &rig.url)
        .stdin(std::process::Stdio::piped());
    println!("{}", run(pytest).expect(0, "passed"));
}
