//! The examples that stand alone. The scripts that they name note that they ran.

use rustix::process::Signal;

use super::pages::{Block, Place, blocks, blocks_under, manual, read, sections};
use super::scenarios;
use crate::run::rig::{Rig, STUBBORN, pid, send};
use crate::support::{Cluster, Service, servers};

/// Their examples depend on each other, so other tests play them. Some of those are in `local::defaults` and `postgres`.
const PLAYED: [Place; 3] = [
    ("docs/tutorial.md", ""),
    ("docs/how-to/migrations.md", "A killed client"),
    ("docs/reference/postgres.md", "Rights"),
];
/// These install fairlock, or run the tests or the benchmark.
const TOO_LARGE: [&str; 3] = ["cargo install", "scripts/test.sh", "scripts/bench.sh"];
const ADDRESSES: [&str; 3] = ["$DATABASE_URL", "$ETCD", "$ZOOKEEPER"];

fn script(Block { language, text }: Block) -> Option<String> {
    match &*language {
        "sh" => Some(text),
        "crontab" => Some(text.split_once("/usr/local/bin/").unwrap().1.replace("/opt/", "./")),
        _ => None,
    }
}

fn examples() -> Vec<String> {
    let mut examples = Vec::new();
    for page in manual() {
        let is_played = |section: &&str| {
            let mut places = PLAYED.iter().chain(&scenarios::PLACES);
            places.any(|(file, heading)| page.ends_with(file) && section.starts_with(heading))
        };
        let text = read(&page);
        examples.extend(sections(&text).filter(|it| !is_played(it)).flat_map(blocks).filter_map(script));
    }
    examples.retain(|example| !TOO_LARGE.iter().any(|command| example.starts_with(command)));
    examples
}

fn check(example: &str, variables: &str) {
    let is_script = |word: &&str| word.starts_with("./") && word.ends_with(".sh") || *word == "./server";
    let scripts = Vec::from_iter(example.split([' ', '\n', '\'']).filter(is_script));
    for shell in ["bash", "sh"] {
        let rig = Rig::local();
        scripts.iter().for_each(|name| rig.script(name, &format!("#!/bin/sh\necho {name} >> ran\n")));
        rig.script("example.sh", &format!("{example}\necho done >> ran\n"));
        rig.shell(&format!("export VERSION=v42 TEXTFILES=. {variables}; {shell} -e example.sh")).exits(0);
        let ran = rig.read("ran");
        assert!(scripts.iter().all(|name| ran.contains(name)), "{example}: {ran}");
        assert_eq!(ran.matches("done").count(), usize::from(!example.contains("&& exec")), "{example}");
    }
}

fn check_those_with(address: &str, variables: &str) {
    let chosen = Vec::from_iter(examples().into_iter().filter(|example| example.contains(address)));
    assert!(!chosen.is_empty());
    chosen.iter().for_each(|example| check(example, variables));
}

#[test]
fn those_that_need_no_server_run() {
    let mut local = examples();
    local.retain(|example| !ADDRESSES.iter().any(|address| example.contains(address)));
    assert!(local.len() > 10);
    local.iter().for_each(|example| check(example, ""));
}

#[test]
fn a_script_that_locks_itself_does_not_take_its_callers_hold_for_its_own() {
    let [_, _, start] = blocks_under(("docs/how-to/moving.md", "From flock"));
    let rig = Rig::local();
    rig.script("nightly.sh", &format!("{start}\necho \"$@\"\n"));
    rig.run("nightly", "sh nightly.sh a b").exits(0).prints("a b\n");
    rig.run("nightly --shared", "sh nightly.sh").exits(78).prints("");
}

#[test]
fn a_script_that_locks_itself_keeps_its_arguments_and_its_shells_options() {
    let [_, _, start] = blocks_under(("docs/how-to/moving.md", "From flock"));
    let rig = Rig::local();
    rig.script("nightly.sh", &format!("{start}\necho $FAIRLOCK_NAME \"$@\"; false; echo on\n"));
    for shell in ["sh", "bash"] {
        rig.shell(&format!("{shell} nightly.sh --locked")).exits(0).prints("nightly --locked\non\n");
        rig.shell(&format!("{shell} -e nightly.sh")).exits(1).prints("nightly\n");
    }
}

#[test]
fn part_of_a_script_keeps_its_lock_until_what_a_killed_command_has_left_is_ended() {
    let [part] = blocks_under(("docs/how-to/deploys.md", "Part of a script"));
    let rig = Rig::local();
    rig.script("deploy.sh", &format!("#!/bin/sh\necho $$ > worker; {STUBBORN}"));
    let mut script = rig.shell(&part.replace("acquire deploy", "acquire x --grace 0.2"));
    script.await_output("up");
    let successor = rig.successor();
    send(pid(&rig.read("worker")), Signal::KILL);
    rig.assert_clean_succession(successor);
    script.exits(137);
}

#[test]
#[cfg(feature = "etcd")]
#[ignore = "needs etcd"]
fn those_for_etcd_run() {
    let endpoint = Cluster::shared(Service::Etcd).endpoints();
    check_those_with(
        "$ETCD",
        &format!("ETCD={endpoint} PATH=$(dirname {}):$PATH", servers::program("etcdctl")),
    );
}

#[test]
#[cfg(feature = "zookeeper")]
#[ignore = "needs ZooKeeper"]
fn those_for_zookeeper_run() {
    check_those_with("$ZOOKEEPER", &format!("ZOOKEEPER={}", Cluster::shared(Service::ZooKeeper).endpoints()));
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn those_for_postgres_run() {
    check_those_with("$DATABASE_URL", &format!("DATABASE_URL='{}'", Rig::on(Service::Postgres).url));
}
