//! The same server comes back, perhaps without what had not reached its disk.

use std::time::Duration;

use fairlock::ErrorKind::Busy;
use rustix::process::{Pid, Signal, kill_process};

use super::site::{
    Site, assert_failover, assert_no_failover, client, client_with, enqueue, lock, ok, soon, waits,
};
use crate::support::{Cluster, LIMIT, Service, eventually};

fn log_writer(site: &Site) -> Pid {
    let pid = site.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
    Pid::from_raw(pid.parse().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_can_undo_a_release_for_a_moment_but_never_a_ticket() {
    let cluster = Cluster::builder(Service::Postgres).config("synchronous_commit = off").start();
    let site = Site::on(&cluster);
    let proxy = site.server.proxy();
    let ours = client(&proxy.url(&site.root));
    let held = lock(&ours, "held").await;
    // A heartbeat that follows the release takes it to the disk, so this may need another go.
    for tries in 1.. {
        // From here on, only a commit that asks for the disk reaches it.
        kill_process(log_writer(&site), Signal::STOP).unwrap();
        let released = lock(&ours, "released").await;
        ok(released.release()).await;
        proxy.refuse();
        kill_process(log_writer(&site), Signal::KILL).unwrap();
        site.server.restart();
        site.server.wait_ready();
        let was_undone = site.sql("SELECT count(*) FROM tickets WHERE name = 'released'") == "1";
        proxy.heal();
        let theirs = site.client();
        ok(lock(&theirs, "released").await.release()).await;
        assert_eq!(soon(theirs.mutex("held").unwrap().try_lock()).await.unwrap_err().kind(), Busy);
        ok(theirs.close()).await;
        if was_undone {
            break;
        }
        assert!(tries < 10, "no release was undone");
    }
    ok(held.release()).await;
}

/// The server's start time stays the same when one of its processes crashes.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_session_gets_a_new_ttl_after_a_crash_or_a_restart() {
    let cluster = Cluster::start(Service::Postgres);
    let site = Site::on(&cluster);
    let proxy = site.server.proxy();
    let mut holder = lock(&client_with(&proxy.url(&site.root), Duration::from_secs(20)), "job").await;
    for is_crash in [true, false] {
        proxy.refuse();
        site.sql("UPDATE sessions SET expires = now() - interval '1 hour'");
        if is_crash {
            kill_process(log_writer(&site), Signal::KILL).unwrap();
            eventually("the recovery", || site.server.log().contains("redo done"));
        } else {
            site.server.stop(Signal::INT);
            site.server.restart();
        }
        site.server.wait_ready();
        let theirs = site.client();
        let mut next = enqueue(&theirs, "job").await;
        waits(&mut next).await;
        proxy.heal();
        holder = ok(holder.regain(LIMIT)).await;
        ok(theirs.close()).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_terminated_connection_releases_nothing() {
    let site = Site::shared();
    let url = format!("{}&application_name={}", site.direct_url(), site.schema());
    let holder = lock(&client(&url), "job").await;
    let mut next = enqueue(&client(&url), "job").await;
    let ours = format!("FROM pg_stat_activity WHERE application_name = '{}'", site.schema());
    eventually("only their sessions to be left", || site.sql(&format!("SELECT count(*) {ours}")) == "2");
    assert_eq!(site.sql(&format!("SELECT pg_terminate_backend(pid) {ours}")), "t\nt");
    waits(&mut next).await;
    ok(holder.release()).await;
    drop(ok(next).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_without_fsync_is_a_failover_and_a_clean_restart_is_not() {
    let cluster = Cluster::builder(Service::Postgres).config("fsync = off").start();
    let site = Site::on(&cluster);
    let fence = lock(&site.client(), "job").await.fence();
    site.server.stop(Signal::INT);
    site.server.restart();
    assert_no_failover(&site.url).await;
    site.server.restart();
    assert_failover(&site.url, fence).await;
}

/// As on Aurora.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn where_the_timeline_cannot_be_read_every_restart_is_a_failover() {
    let cluster = Cluster::start(Service::Postgres);
    let site = Site::on(&cluster);
    site.sql("REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_control_checkpoint FROM PUBLIC");
    let holder = ok(site.client().mutex("job").unwrap().try_lock()).await;
    site.server.stop(Signal::INT);
    site.server.restart();
    assert_failover(&site.url, holder.fence()).await;
    ok(holder.release()).await;
}
