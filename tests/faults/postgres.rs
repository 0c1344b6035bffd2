//! The seeded run on a PostgreSQL primary with two standbys, and the faults that are its own.

use std::time::Instant;

use rustix::process::Signal;

use super::history::Fault;
use super::seeded::{TTL, play};
use super::stage::{MEMBERS, ROOT, Stage, all_but};
use crate::support::{Cluster, Service, eventually};

const FAULTS: [Fault; 11] = [
    Fault::ClusterRestarted,
    Fault::ClientBlackHoled,
    Fault::ClientStopped,
    Fault::ClientKilled,
    Fault::LeaderRestarted,
    Fault::ConnectionsTerminated,
    Fault::SynchronousStandbyPromoted,
    Fault::LaggingStandbyPromoted,
    Fault::DumpRestored,
    Fault::TablesEmptied,
    Fault::MovedToSubscriber,
];

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_its_promises() {
    let mut stage =
        Stage::start(Cluster::builder(Service::Postgres).config("wal_level = logical"), Some(TTL));
    let schema = fairlock::postgres::schema(&stage.cluster.url(ROOT)).unwrap();
    // The default is for a store that has been emptied.
    let limit = format!(
        "ALTER TABLE faults.store ALTER longest_ttl SET DEFAULT '{} s'; UPDATE faults.store SET longest_ttl = DEFAULT",
        TTL.as_secs()
    );
    stage.cluster.member(0).try_sql("app", &(schema + &limit)).unwrap();
    for standby in all_but(0) {
        let is_there = || stage.cluster.member(standby).try_sql("app", "TABLE faults.store");
        eventually("the standbys to have the store", || is_there().is_ok_and(|row| row.contains("00:00:03")));
    }
    play(&mut stage, &FAULTS);
    let summary = stage.finish("seeded faults");
    assert!(summary.faults.keys().eq(&FAULTS), "a fault is missing");
    assert!(summary.grants >= 100 && summary.admitted >= 50, "too little happened");
    assert!(summary.deadline_margins.len() >= 3 && summary.refused >= 2, "too few takeovers");
}

/// `victim` is a contender that holds a lock.
pub fn strike(stage: &mut Stage, fault: Fault, primary: usize, victim: usize) {
    let heir = all_but(primary)[stage.random.usize(..2)];
    match fault {
        Fault::LeaderRestarted => {
            stage.cluster.member(primary).stop(Signal::INT);
            return stage.cluster.member(primary).restart();
        }
        Fault::ConnectionsTerminated => {
            let terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'";
            return assert!(stage.cluster.member(primary).sql(terminate).contains('t'));
        }
        Fault::DumpRestored => {
            let dump = stage.cluster.member(primary).dump("faults", &["--clean"]);
            take_anew_unheard(stage, victim, primary);
            stage.cluster.member(primary).atomically(&dump);
            return std::thread::sleep(TTL);
        }
        Fault::TablesEmptied => {
            stage.contenders[&victim].proxies[primary].swallow();
            let truncate = "SET search_path = faults; TRUNCATE tickets, sessions, records, era, store";
            stage.cluster.member(primary).atomically(truncate);
            return std::thread::sleep(TTL);
        }
        Fault::MovedToSubscriber => return move_to_subscriber(stage, primary, heir, victim),
        Fault::SynchronousStandbyPromoted => {
            let server = stage.cluster.member(primary);
            server.set("synchronous_standby_names", &format!("m{heir}"));
            // This commit returns once the standby has it, and so all before it.
            server.sql("UPDATE faults.store SET version = version");
            stage.dawdle(TTL / 8);
            stage.cluster.member(primary).kill();
        }
        Fault::LaggingStandbyPromoted => {
            stage.cluster.member(heir).kill();
            take_anew_unheard(stage, victim, heir);
            stage.cluster.member(primary).kill();
            stage.cluster.member(heir).restart();
            stage.cluster.member(heir).wait_ready();
        }
        other => unreachable!("{other:?} is not drawn"),
    }
    stage.cluster.member(heir).promote();
    let promoted = Instant::now();
    follow(stage, heir);
    if fault == Fault::LaggingStandbyPromoted {
        // For as long as its lease can last, the victim must not learn that its ticket is missing.
        std::thread::sleep(TTL.saturating_sub(promoted.elapsed()));
    }
}

/// The victim takes its lock anew, with a ticket that no earlier copy has, and then hears nothing from `member`.
fn take_anew_unheard(stage: &mut Stage, victim: usize, member: usize) {
    stage.demand_progress();
    stage.linger(victim, 0);
    stage.contenders[&victim].proxies[member].swallow();
}

fn follow(stage: &Stage, primary: usize) {
    for member in all_but(primary) {
        stage.cluster.member(member).follow(stage.cluster.member(primary), &format!("m{member}"));
    }
}

/// As in a blue-green upgrade, clients can reach the new server only once the old one has stopped.
fn move_to_subscriber(stage: &mut Stage, blue: usize, green: usize, victim: usize) {
    for contender in stage.contenders.values() {
        contender.confine(&all_but(green));
    }
    let publisher = stage.cluster.member(blue);
    let subscriber = stage.cluster.member(green);
    subscriber.start_afresh();
    subscriber.sql(&publisher.dump("faults", &["--schema-only"]));
    publisher.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.subscribe(publisher);
    subscriber.sql("DROP SUBSCRIPTION everything");
    stage.demand_progress();
    stage.linger(victim, 0);
    stage.cluster.member(blue).kill();
    for (_, contender) in stage.contenders.iter().filter(|(number, _)| **number != victim) {
        contender.confine(&MEMBERS);
    }
    let moved = Instant::now();
    follow(stage, green);
    std::thread::sleep(TTL.saturating_sub(moved.elapsed()));
}
