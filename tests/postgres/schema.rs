//! Making the store, the rights that it takes, and what stays in it.

use std::time::Duration;

use fairlock::ErrorKind;
use futures_util::future::join_all;

use super::site::{Site, client, client_with, enqueue, expect, fairlock, lock, ok, run, soon};
use crate::support::{Cluster, Service};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn fifty_first_users_make_the_schema_once() {
    for is_direct in [true, false] {
        let site = Site::shared();
        let url = if is_direct { site.direct_url() } else { site.url.clone() };
        let clients = Vec::from_iter((0..50).map(|_| client(&url)));
        let mut tickets = join_all(clients.iter().map(|client| enqueue(client, "job"))).await;
        tickets.sort_by_key(fairlock::Ticket::sequence);
        assert_eq!(ok(clients[0].queue("job")).await.len(), 50);
        drop(ok(tickets.remove(0)).await);
        assert_eq!(site.sql("SELECT count(*) FROM store"), "1");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reading_makes_no_store_and_sees_one_that_is_made_later() {
    let site = Site::shared();
    for args in [&["status"][..], &["log", "job"], &["revoke", "job"]] {
        let output = fairlock(&site.url, args).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("no such store"), "{output:?}");
    }
    let reader = site.client();
    assert!(!ok(reader.has_store()).await && !ok(reader.is_current("job", 1)).await);
    assert_eq!(site.sql(&format!("SELECT to_regnamespace('{}')", site.schema())), "");
    let guard = lock(&site.client(), "job").await;
    assert!(ok(reader.is_current("job", guard.fence())).await);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_may_not_create_works_once_the_printed_sql_has_been_run() {
    let site = Site::shared();
    let role = site.schema();
    site.sql(&format!("CREATE ROLE {role} LOGIN"));
    let url = site.server.url_for_role(role);
    expect(&mut run(&url), 77, "fairlock schema");
    let sql = expect(&mut fairlock(&url, &["schema"]), 0, "");
    site.server.try_sql("app", &sql).unwrap();
    site.sql(&format!("REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA {role} FROM PUBLIC"));
    expect(&mut run(&url), 77, "grants");
    let grants = String::from_iter(sql.lines().filter_map(|line| line.strip_prefix("--   ")));
    site.server.try_sql("app", &grants.replace("the_role", role)).unwrap();
    expect(&mut fairlock(&url, &["run", "--record", "job", "true"]), 0, "");
    expect(&mut fairlock("mem://elsewhere", &["schema"]), 64, "postgres://");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schema_that_is_not_this_versions_is_refused_and_left_alone() {
    let site = Site::shared();
    expect(&mut run(&site.url), 0, "");
    site.sql("UPDATE store SET version = 3");
    expect(&mut run(&site.url), 74, "version 3; upgrade");

    let site = Site::shared();
    site.sql(&format!("SET ROLE app; CREATE SCHEMA {}; CREATE TABLE orders (id int)", site.schema()));
    expect(&mut run(&site.url), 78, "a schema of its own");
    assert_eq!(site.sql("SELECT to_regclass('store')"), "");
    for url in [site.direct_url(), site.url] {
        expect(&mut run(&url.replace("/app?", "/typo?")), 64, "a database that exists");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_stays_of_names_sessions_or_watchers() {
    let site = Site::shared();
    let (url, keeper) = (site.direct_url(), site.client());
    let holder = lock(&keeper, "job").await;
    for name in 0..8 {
        let client = client(&url);
        ok(lock(&client, &format!("'; DROP TABLE tickets; --{name}")).await.release()).await;
        drop(enqueue(&client, "job").await);
        ok(client.close()).await;
    }
    assert_eq!(site.sql("SELECT name, cardinality(watchers) FROM tickets"), "job|1");

    // Nobody asks for the name of a holder that has died, and still it goes.
    let proxy = site.server.proxy();
    let _dead = lock(&client_with(&proxy.url(&site.root), Duration::from_secs(60)), "forgotten").await;
    proxy.refuse();
    // A short TTL could run out before the cut, and the client would then end its session itself.
    site.sql(
        "UPDATE sessions SET expires = now() WHERE id = (SELECT session FROM tickets WHERE name = 'forgotten')",
    );
    assert_eq!(site.sql("SELECT count(*) FROM sessions WHERE expires < now()"), "1");
    ok(holder.release()).await;
    ok(keeper.close()).await;
    assert_eq!(site.sql("SELECT (SELECT count(*) FROM sessions), (SELECT count(*) FROM tickets)"), "0|0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_session_gets_more_than_the_longest_ttl() {
    let site = Site::shared();
    let granted =
        async || lock(&client_with(&site.url, Duration::from_secs(3600)), "job").await.ttl().unwrap();
    assert_eq!(granted().await, Duration::from_secs(60));
    expect(&mut fairlock(&site.url, &["run", "--ttl=5m", "other", "true"]), 0, "SET longest_ttl = '300s'");
    site.sql("UPDATE store SET longest_ttl = '5 min'");
    assert_eq!(granted().await, Duration::from_secs(300));
}

/// With one snapshot for its whole transaction, a join would not see the ticket whose commit it has waited for.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_roles_default_isolation_changes_nothing() {
    for level in ["repeatable%5C%20read", "serializable"] {
        let site = Site::shared();
        let url = format!("{}&options=-cdefault_transaction_isolation%3D{level}", site.direct_url());
        let clients = [client(&url), client(&url)];
        for client in &clients {
            drop(lock(client, "other").await);
        }
        let (gate, key) = (site.connect().await, "'tickets'::regclass::integer, hashtext('job')");
        gate.batch_execute(&format!("BEGIN; SELECT pg_advisory_xact_lock({key})")).await.unwrap();
        let tries = clients
            .each_ref()
            .map(|client| tokio::spawn(client.mutex("job").unwrap().try_lock().into_future()));
        let waiting = "SELECT count(*) FROM pg_locks WHERE classid = 'tickets'::regclass AND NOT granted";
        while soon(gate.query_one(waiting, &[])).await.unwrap().get::<_, i64>(0) < 2 {}
        gate.batch_execute("COMMIT").await.unwrap();
        let outcomes = soon(join_all(tries)).await;
        let kinds = Vec::from_iter(
            outcomes.iter().filter_map(|it| Some(it.as_ref().unwrap().as_ref().err()?.kind())),
        );
        assert_eq!(kinds, [ErrorKind::Busy]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_server_is_named_and_waited_for() {
    let settings = Cluster::builder(Service::Postgres).config("max_connections = 4");
    let cluster = settings.config("superuser_reserved_connections = 3").start();
    let site = Site::on(&cluster);
    let first = site.client();
    ok(first.names()).await;
    expect(&mut fairlock(&site.url, &["run", "-w", "2", "job", "true"]), 69, "the server is full");
    let mut next = Box::pin(site.client().mutex("job").unwrap().lock().into_future());
    crate::postgres::site::waits(&mut next).await;
    ok(first.close()).await;
    drop(ok(next).await);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_hold_spans_steps_and_a_recorded_one_leaves_only_its_record() {
    let site = Site::shared();
    let acquire = ["acquire", "--max-hold", "60", "job"];
    let variables = expect(&mut fairlock(&site.url, &acquire), 0, "");
    let ticket = variables.lines().find_map(|line| line.strip_prefix("FAIRLOCK_TICKET=")).unwrap();
    expect(&mut fairlock(&site.url, &["run", "-n", "job", "true"]), 75, "");
    expect(&mut fairlock(&site.url, &["release", "job", ticket]), 0, "");
    for job in ["true", "false"] {
        expect(&mut fairlock(&site.url, &["run", "--once", "v1", "job", job]), 0, "");
    }
    assert_eq!(
        site.sql("SELECT name FROM records WHERE name > '0' UNION ALL SELECT name FROM tickets ORDER BY 1"),
        "job\njob//a2f"
    );
    expect(&mut fairlock(&site.url, &["log", "--clear", "job"]), 0, "");
    assert_eq!(site.sql("SELECT left(name, 5) FROM records"), "//era");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_may_only_read_sees_all_but_the_dead() {
    for setting in ["RESET ALL", "SET default_transaction_read_only = on"] {
        let site = Site::shared();
        let role = site.schema();
        site.sql(&format!(
            "CREATE ROLE {role} LOGIN; ALTER ROLE {role} {setting}; SET ROLE app; CREATE SCHEMA {role};
             GRANT USAGE ON SCHEMA {role} TO {role};
             ALTER DEFAULT PRIVILEGES IN SCHEMA {role} GRANT SELECT ON TABLES TO {role}"
        ));
        let url = site.server.url_for_role(role);
        crate::reading::assert_reads_and_cannot_write(&site.url, &url);

        // In one transaction, or the writer's closing could reap the session before it has its ticket.
        site.sql(
            "BEGIN; INSERT INTO sessions VALUES (7, '1 s', now() - interval '1 s');
             INSERT INTO tickets VALUES ('dead', 1, 7, 1, 'exclusive', ''); COMMIT",
        );
        expect(&mut run(&url), 77, "may only read");
        assert!(expect(&mut fairlock(&url, &["status", "dead"]), 0, "").contains("dead: free"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ending_the_wait_after_a_failover_lifts_no_reservation() {
    let site = Site::shared();
    let client = site.client();
    ok(client.mutex("job").unwrap().lock().label("sale").reserve()).await;
    site.sql("DELETE FROM sessions WHERE id < 0");
    assert!(ok(client.queue("job")).await[0].is_reserved());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_applications_schema_in_an_address_gives_no_other_locks() {
    let cluster = Cluster::start(Service::Postgres);
    let site = Site::on(&cluster);
    let plain = format!("postgres://app@{}/app", site.server.address());
    site.sql("CREATE SCHEMA shop; CREATE TABLE shop.store (id integer)");
    let _holder = lock(&client(&plain), "job").await;
    for schema in ["shop", "public", "absent", "fairlock"] {
        expect(&mut fairlock(&format!("{plain}?schema={schema}"), &["run", "-n", "job", "true"]), 75, "");
    }
    expect(&mut run(&format!("{plain}?lock_schema=locks")), 0, "");
    expect(&mut run(&format!("{plain}?schema=locks")), 64, "add lock_schema=locks");
    expect(&mut run(&format!("{plain}?schema=locks&lock_schema=locks")), 0, "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn numbers_that_would_not_rise_are_refused() {
    let site = Site::shared();
    expect(&mut run(&site.url), 0, "");
    site.sql("CREATE FUNCTION version() RETURNS text LANGUAGE sql AS $$ SELECT 'PostgreSQL 11.2-YB-2.20.1.0-b0' $$");
    let disguised = format!("{}&options=-csearch_path%3D{},pg_catalog", site.direct_url(), site.schema());
    expect(&mut run(&disguised), 64, "YugabyteDB");
    site.sql("ALTER SEQUENCE numbers CACHE 100");
    expect(&mut run(&site.url), 78, "CACHE 1");
}

#[test]
fn an_address_in_the_place_of_a_name_shows_no_password() {
    let url = "postgres://app:sesame@db.invalid/shop";
    let directory = crate::support::scratch_dir();
    for args in [&[url][..], &["status", url], &["run", url, "true"], &["schema", url], &["log", url]] {
        expect(&mut fairlock(directory.path().to_str().unwrap(), args), 64, "--url");
    }
}
