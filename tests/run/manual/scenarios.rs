//! The examples that are several scripts, played as their pages tell.

use rustix::process::Signal;

use super::pages::{Place, blocks_under};
use crate::run::rig::{Rig, Run, signal_every_fairlock};
use crate::support::{Cluster, Service, eventually, unique_root};

const PIPELINE: Place = ("docs/how-to/deploys.md", "A pipeline");
const FREEZE: Place = ("docs/how-to/deploys.md", "A freeze");
const SEVERAL_USERS: Place = ("docs/how-to/gpus.md", "Among several users");
const BROKEN_GPU: Place = ("docs/how-to/gpus.md", "When one breaks");
const DAILY_JOB: Place = ("docs/how-to/cron.md", "A daily job");
const REPAIR: Place = ("docs/how-to/migrations.md", "Repair");
pub const PLACES: [Place; 6] = [PIPELINE, FREEZE, SEVERAL_USERS, BROKEN_GPU, DAILY_JOB, REPAIR];

everywhere!(a_migration_repairs_after_a_crash);

/// Kills every fairlock of these runs, and then crashes and restarts any server.
type Disaster<'a> = &'a dyn Fn(&mut [Run]);

fn kill(runs: &mut [Run]) {
    for run in runs {
        signal_every_fairlock(run.pid(), Signal::KILL);
        run.status();
    }
}

fn play_all(rig: &Rig, disaster: Disaster<'_>) {
    a_pipeline_deploys_the_newest_after_a_freeze(rig, disaster);
    three_users_share_the_gpus_that_work(rig, disaster);
    a_daily_job_runs_on_one_machine(rig, disaster);
}

fn play_all_on(service: Service, has_gateway: bool) {
    let cluster = Cluster::builder(service).gateway(has_gateway).start();
    play_all(&Rig::at(&cluster, unique_root()), &|runs| {
        kill(runs);
        cluster.member(0).restart();
        cluster.wait_ready();
    });
}

#[test]
fn the_recipes_hold_through_kills_in_a_directory() {
    play_all(&Rig::local(), &kill);
}

#[test]
#[cfg(feature = "zookeeper")]
#[ignore = "needs ZooKeeper"]
fn the_recipes_hold_through_kills_and_restarts_on_zookeeper() {
    play_all_on(Service::ZooKeeper, false);
}

#[test]
#[cfg(feature = "etcd")]
#[ignore = "needs etcd"]
fn the_recipes_hold_through_kills_and_restarts_on_etcd() {
    play_all_on(Service::Etcd, false);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn the_recipes_hold_through_kills_and_restarts_behind_pgbouncer() {
    play_all_on(Service::Postgres, true);
}

fn a_pipeline_deploys_the_newest_after_a_freeze(rig: &Rig, disaster: Disaster<'_>) {
    let [take, deploy, release] = blocks_under(PIPELINE);
    let [freeze, thaw] = blocks_under(FREEZE);
    rig.script("deploy.sh", "#!/bin/sh\necho $1 >> deployed\n");
    let step = |build: u32, script: &str| {
        let runner =
            format!("export BUILD={build} VERSION=v{build} GITHUB_ENV={build}.env; touch $GITHUB_ENV");
        rig.shell(&format!("{runner}; set -a; . ./$GITHUB_ENV; set +a; {script}"))
    };
    let queue_reaches = |length| eventually("its length", || rig.tickets("deploy/web").len() == length);
    rig.shell(&freeze).exits(0);
    let doomed = rig.run("deploy/web --ttl 4", "./deploy.sh doomed");
    queue_reaches(2);
    disaster(&mut [doomed]);
    queue_reaches(1);
    assert!(rig.fairlock("status").exits(0).stdout().contains("freeze: "));

    let mut old = step(1, &take);
    queue_reaches(2);
    let mut new = step(3, &take);
    old.exits(79);
    step(1, &deploy).exits(76);
    step(1, &format!("held=$(fairlock acquire other --pid $$); export $held; {deploy}")).exits(76);
    step(1, &release).exits(0);
    step(2, &take).exits(79);
    rig.shell(&thaw).exits(0);
    new.exits(0);
    step(3, &deploy).exits(0);
    step(1, &format!("set -a; . ./3.env; {deploy}")).exits(79);
    assert_eq!(rig.tickets("deploy/web")[0].label(), Some("v3"));
    step(3, &release).exits(0);
    step(3, &deploy).exits(76);

    disaster(&mut []);
    step(2, &take).exits(79);
    assert_eq!(rig.read("deployed"), "v3\n");
    queue_reaches(0);
}

fn three_users_share_the_gpus_that_work(rig: &Rig, disaster: Disaster<'_>) {
    // The first block writes to /etc, so it is played with the tests of the default address.
    let [_, train] = blocks_under(SEVERAL_USERS);
    let [withdraw, restore] = blocks_under(BROKEN_GPU);
    rig.script("train.sh", "#!/bin/sh\necho up $CUDA_VISIBLE_DEVICES; read -r _; true\n");
    rig.shell(&withdraw).exits(0);
    disaster(&mut [rig.hold("gpu --slots 4 --ttl 4", "./train.sh")]);
    eventually("the killed job's ticket to go", || rig.tickets("gpu").len() == 1);
    let join = |(before, (user, gpus)): (usize, (&str, u32))| {
        let run = rig.shell(&format!("USER={user} GPUS={gpus}; {train}"));
        eventually("its ticket", || rig.tickets("gpu").len() == before + 1);
        run
    };
    let mut users = Vec::from_iter((1..).zip([("first", 2), ("second", 3), ("third", 1)]).map(join));
    users[0].await_output("up 0,1\n");
    users[0].end_input().exits(0);
    users[1].await_output("up 0,1,3\n");
    assert_eq!(users[2].stdout(), "");
    users[1].end_input().exits(0);
    users[2].await_output("up 0\n");
    rig.run("gpu -n --slots 4 --take 3", "true").exits(75);
    rig.shell(&restore).exits(0);
    rig.run("gpu -n --slots 4 --take 3", "echo $FAIRLOCK_SLOT").exits(0).prints("1,2,3\n");
}

fn a_daily_job_runs_on_one_machine(rig: &Rig, disaster: Disaster<'_>) {
    let [daily, forget] = blocks_under(DAILY_JOB);
    rig.script("report.sh", "#!/bin/sh\necho $DAY >> reports; mkdir tried 2> /dev/null && exit 1; true\n");
    let on =
        |day: &str, script: &str| rig.shell(&format!("export DAY={day}; date() {{ echo $DAY; }}; {script}"));
    let run_everywhere = |day| [(); 3].map(|()| on(day, &daily)).map(|mut machine| machine.status());
    run_everywhere("monday");
    run_everywhere("monday");
    disaster(&mut []);
    // A crash can undo the last release.
    eventually("the lock to be free", || rig.tickets("report").is_empty());
    run_everywhere("monday");
    run_everywhere("tuesday");
    // The first try failed.
    assert_eq!(rig.read("reports"), "monday\nmonday\ntuesday\n");
    on("tuesday", &forget).exits(0);
    run_everywhere("tuesday");
    assert_eq!(rig.read("reports"), "monday\nmonday\ntuesday\ntuesday\n");
}

fn a_migration_repairs_after_a_crash(rig: &Rig) {
    let [migrate] = blocks_under(REPAIR);
    rig.script("repair.sh", "#!/bin/sh\necho repair >> log\n");
    rig.script("migrate.sh", "#!/bin/sh\necho migrate >> log; echo up; read -r _; true\n");
    let mut crashed = rig.shell(&format!("exec {migrate}"));
    crashed.await_output("up");
    crashed.signal(Signal::KILL);
    crashed.dies_by(Signal::KILL);
    for _ in 0..2 {
        rig.shell(&migrate).end_input().exits(0);
    }
    assert_eq!(rig.read("log"), "migrate\nrepair\nmigrate\nmigrate\n");
}
