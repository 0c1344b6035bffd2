//! The PostgreSQL schema of one version serves the other.

#![cfg(feature = "postgres")]

use super::records::previous;
use super::site::Version::{Released, Today};
use super::site::{BOTH_WAYS, Site, Version};
use crate::support::{Action, Cluster, Pick, Service, eventually};

fn sql(statements: &str) -> Result<String, String> {
    Cluster::shared(Service::Postgres).member(0).try_sql("app", statements)
}

/// Its version and its lineage.
fn store(site: &Site) -> String {
    sql(&format!("SELECT version, lineage FROM {}.store", &site.root[1..])).unwrap()
}

fn check_grant(site: &Site, fence: u64) -> Result<String, String> {
    sql(&format!("SELECT {}.check_grant('job', {fence})", &site.root[1..]))
}

/// `heir` first connects while a job of `maker` holds and another waits.
fn the_heir_joins_a_store_in_use(site: &Site, maker: Version, heir: Version) {
    assert_eq!(previous(site, maker), "none\n");
    let mut holder = site.join(maker, &[]);
    let (first_fence, _) = holder.started();
    let waiter = site.join(maker, &[]);
    let newcomer = site.join(heir, &[]);
    assert_eq!(store(site), "2|0", "it is upgraded, with no failover");
    check_grant(site, first_fence).unwrap();
    holder.finish();

    let mut last_fence = first_fence;
    for mut job in [waiter, newcomer] {
        let (fence, _) = job.started();
        assert!(fence > last_fence);
        check_grant(site, fence).unwrap();
        assert!(check_grant(site, last_fence).unwrap_err().contains("no longer holds"));
        job.finish();
        last_fence = fence;
    }
    assert_eq!(previous(site, heir), "ok\n");
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_schema_that_a_first_lock_made_is_shared() {
    for (maker, heir) in BOTH_WAYS {
        the_heir_joins_a_store_in_use(&Site::at_a_root(Service::Postgres), maker, heir);
    }
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_schema_that_an_administrator_made_is_shared() {
    for (maker, heir) in BOTH_WAYS {
        let site = Site::at_a_root(Service::Postgres);
        sql(&site.expect(maker, 0, &["schema"])).unwrap();
        the_heir_joins_a_store_in_use(&site, maker, heir);
    }
}

/// A released client that is inside version 1's `open_session` at the commit reads the new version, and is refused.
fn repeat_across_the_upgrade(site: &Site, version: Version, job: &[&str], runs: usize) {
    let mut may_be_refused = matches!(version, Released);
    for _ in 0..runs {
        let output = site.command(version, job).output().unwrap();
        let is_refused = String::from_utf8_lossy(&output.stderr).contains("has version 2");
        if is_refused && may_be_refused {
            may_be_refused = false;
            site.expect(version, 0, job);
        } else {
            assert!(output.status.success(), "{version:?}: {output:?}");
        }
    }
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn the_upgrade_happens_once_while_both_versions_pass_a_lock_round() {
    const RUNS: usize = 6;
    let site = Site::at_a_root(Service::Postgres);
    let job = ["run", "--record", "job", "-c", "mkdir inside && rmdir inside"];
    site.expect(Released, 0, &job);
    std::thread::scope(|scope| {
        for version in [Released, Released, Released, Today, Today, Today] {
            let site = &site;
            scope.spawn(move || repeat_across_the_upgrade(site, version, &job, RUNS));
        }
    });
    assert_eq!(store(&site), "2|0");
    assert_eq!(site.expect(Today, 0, &["log", "job"]).matches(" ok").count(), 1 + 6 * RUNS);
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_role_that_may_not_upgrade_is_told_how_and_keeps_its_rights() {
    let mut site = Site::at_a_root(Service::Postgres);
    let server = Cluster::shared(Service::Postgres).member(0);
    let schema = site.root[1..].to_owned();
    let script = site.expect(Released, 0, &["schema"]);
    let grants = String::from_iter(script.lines().filter_map(|line| line.strip_prefix("--   ")));
    server.sql(&format!(
        "CREATE ROLE {schema} LOGIN; CREATE ROLE {schema}_owner; GRANT CREATE ON DATABASE app TO {schema}_owner;
         SET ROLE {schema}_owner; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC;
         {script} {} GRANT EXECUTE ON ALL ROUTINES IN SCHEMA {schema} TO {schema}",
        grants.replace("the_role", &schema)
    ));
    site.url = server.url_for_role(&schema);
    site.expect(Released, 0, &["run", "job", "true"]);
    let mut holder = site.join(Released, &[]);
    holder.started();
    let refused = site.command(Today, &["run", "other", "true"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(77));
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains(&format!("={schema}' --upgrade")),
        "{refused:?}"
    );

    assert_eq!(site.tickets(Today).len(), 1);
    for _ in 0..2 {
        server.sql(&site.expect(Today, 0, &["schema", "--upgrade"]));
    }
    assert_eq!(server.sql(&format!("SELECT version, lineage FROM {schema}.store")), "2|0");
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
    holder.finish();
    site.expect(Today, 0, &["reserve", "--label", "sale", "job"]);
    site.expect(Released, 75, &["run", "-n", "job", "true"]);
    let owners = format!(
        "SELECT DISTINCT proowner::regrole FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace"
    );
    assert_eq!(server.sql(&owners), format!("{schema}_owner"));
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_store_of_the_release_that_was_restored_or_emptied_is_upgraded_as_after_a_failover() {
    let server = Cluster::shared(Service::Postgres).member(0);
    for is_restore in [true, false] {
        let site = Site::at_a_root(Service::Postgres);
        let schema = &site.root[1..];
        site.expect(Released, 0, &["run", "job", "true"]);
        let harm = match is_restore {
            true => server.dump(schema, &["--clean"]),
            false => format!("SET search_path = {schema}; TRUNCATE store, era, sessions, tickets, records"),
        };
        let mut holder = site.join(Released, &[]);
        holder.started();
        server.atomically(&harm);
        site.expect(Today, 75, &["run", "-n", "job", "true"]);
        holder.kill();
    }
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_copy_that_the_release_has_looked_at_is_upgraded_as_after_a_failover() {
    let server = Cluster::shared(Service::Postgres).member(0);
    let site = Site::at_a_root(Service::Postgres);
    site.expect(Released, 0, &["run", "job", "true"]);
    server.atomically(&server.dump(&site.root[1..], &["--clean", "--no-unlogged-table-data"]));
    site.expect(Released, 0, &["status"]);
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_database_made_from_one_of_the_release_is_upgraded_as_after_a_failover() {
    let server = Cluster::shared(Service::Postgres).member(0);
    let mut site = Site::on(Service::Postgres);
    let original = site.root[1..].to_owned();
    site.expect(Released, 0, &["run", "job", "true"]);
    server.sql(&format!("CREATE DATABASE {original}_copy OWNER app TEMPLATE {original}"));
    site.expect(Today, 0, &["run", "-n", "job", "true"]);
    site.url += "_copy";
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_subscriber_that_the_release_has_used_is_upgraded_as_after_a_failover() {
    let server = Cluster::shared(Service::Postgres).member(0);
    let site = Site::on(Service::Postgres);
    let database = &site.root[1..];
    server.sql(&format!(
        "\\connect {database}
         CREATE SUBSCRIPTION idle CONNECTION 'port={}' PUBLICATION everything WITH (connect = false)",
        server.direct_address().port()
    ));
    site.expect(Released, 0, &["run", "job", "true"]);
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_promoted_store_of_the_release_that_looks_unused_is_upgraded_as_after_a_failover() {
    let cluster = Cluster::builder(Service::Postgres).members(2).start();
    let (primary, standby) = (cluster.member(0), cluster.member(1));
    let mut site = Site::at_a_root(Service::Postgres);
    site.url = standby.url(&site.root);
    primary.try_sql("app", &site.expect(Released, 0, &["schema"])).unwrap();
    let written = primary.sql("SELECT pg_current_wal_flush_lsn()");
    let has_all = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    eventually("the standby to catch up", || standby.sql(&has_all) == "t");
    primary.kill();
    standby.promote();
    site.expect(Today, 75, &["run", "--connect-timeout=60", "-n", "job", "true"]);
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn the_releases_address_with_a_schema_is_refused_where_it_has_a_store() {
    let mut site = Site::at_a_root(Service::Postgres);
    site.url = site.url.replace("lock_schema=", "schema=");
    site.expect(Released, 0, &["run", "job", "true"]);
    site.expect(Today, 64, &["run", "job", "true"]);
}

/// The routines that only the new version has are left standing, so the dump cannot drop the schema itself.
#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_dump_of_the_release_that_is_restored_over_the_upgrade_is_a_failover() {
    let server = Cluster::shared(Service::Postgres).member(0);
    let site = Site::at_a_root(Service::Postgres);
    site.expect(Released, 0, &["run", "job", "true"]);
    let dump = server.dump(&site.root[1..], &["--clean"]);
    let mut holder = site.join(Today, &[]);
    holder.started();
    server.sql(&format!("\\set ON_ERROR_STOP off\n{dump}"));
    site.expect(Today, 75, &["run", "-n", "job", "true"]);
    assert!(store(&site).starts_with("2|1"));
    holder.kill();
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn the_release_starts_the_wait_on_a_copy_by_joining_and_not_by_looking() {
    let server = Cluster::shared(Service::Postgres).member(0);
    let mut site = Site::at_a_root(Service::Postgres);
    let schema = &site.root[1..];
    let has_started = format!("SELECT bool_and(expires < 'infinity') FROM {schema}.sessions WHERE id < 0");
    site.expect(Today, 0, &["run", "job", "true"]);
    server.atomically(&server.dump(schema, &["--clean"]));
    let proxy = server.proxy();
    site.url = proxy.url(&site.root);
    let cut = proxy.arm(Pick::next().containing("read_queues"), Action::LoseRequest);
    site.expect(Released, 0, &["status", "--connect-timeout=60"]);
    assert!(cut.fired());
    assert_eq!(sql(&has_started).unwrap(), "f");
    site.expect(Released, 75, &["run", "--connect-timeout=60", "-n", "job", "true"]);
    assert_eq!(sql(&has_started).unwrap(), "t");
}
