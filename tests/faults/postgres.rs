//! The seeded run on a PostgreSQL primary with two standbys, and the faults that are its own.

use std::time::Instant;

use rustix::process::Signal;

use super::history::Fault;
use super::seeded::{TTL, play};
use super::stage::{ROOT, Stage, all_but};
use crate::support::{Cluster, Service, eventually};

const FAULTS: [Fault; 8] = [
    Fault::ClusterRestarted,
    Fault::ClientBlackHoled,
    Fault::ClientStopped,
    Fault::ClientKilled,
    Fault::LeaderRestarted,
    Fault::ConnectionsTerminated,
    Fault::SynchronousStandbyPromoted,
    Fault::LaggingStandbyPromoted,
];

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_its_promises() {
    let mut stage = Stage::start(Cluster::builder(Service::Postgres), Some(TTL));
    let schema = fairlock::postgres::schema(&stage.cluster.url(ROOT)).unwrap();
    let limit = format!("UPDATE faults.store SET longest_ttl = '{} s'", TTL.as_secs());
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
        Fault::SynchronousStandbyPromoted => {
            let server = stage.cluster.member(primary);
            server.set("synchronous_standby_names", &format!("m{heir}"));
            // This commit returns once the standby has it, and so all before it.
            server.sql("UPDATE faults.store SET version = version");
            stage.dawdle(TTL / 8);
            stage.cluster.member(primary).kill();
        }
        Fault::LaggingStandbyPromoted => {
            // The victim takes its lock anew, with a ticket that the heir never gets, and then hears nothing more.
            stage.cluster.member(heir).kill();
            stage.demand_progress();
            stage.linger(victim, 0);
            stage.contenders[&victim].proxies[heir].swallow();
            stage.cluster.member(primary).kill();
            stage.cluster.member(heir).restart();
            stage.cluster.member(heir).wait_ready();
        }
        other => unreachable!("{other:?} is not drawn"),
    }
    stage.cluster.member(heir).promote();
    let promoted = Instant::now();
    for member in all_but(heir) {
        stage.cluster.member(member).follow(stage.cluster.member(heir), &format!("m{member}"));
    }
    if fault == Fault::LaggingStandbyPromoted {
        // For as long as its lease can last, the victim must not learn that its ticket is missing.
        std::thread::sleep(TTL.saturating_sub(promoted.elapsed()));
    }
}
