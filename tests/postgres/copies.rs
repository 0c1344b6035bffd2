//! A store that has been restored, copied, emptied or replaced may lack a holder, and knows it.

use std::time::Duration;

use fairlock::Guard;

use super::site::{
    LONGEST_TTL, Site, assert_failover, assert_no_failover, assert_unreachable, client, client_with, enqueue,
    expect, fairlock, lock, ok, run, soon, waits,
};
use crate::support::{Action, Cluster, Pick, Proxy, Service, eventually};

const TABLES: [&str; 5] = ["tickets", "sessions", "records", "era", "store"];

/// A holder that learns nothing of what follows.
async fn deaf_holder(site: &Site<'_>) -> (Guard, Proxy) {
    let proxy = site.server.proxy();
    let holder = lock(&client(&proxy.url(&site.root)), "job").await;
    proxy.refuse();
    (holder, proxy)
}

/// No client makes this store. On a slow server it would try twice, and the try that it gave up could make the store
/// anew after the drop.
fn site_to_drop() -> Site<'static> {
    Site::shared().with_longest_ttl(LONGEST_TTL)
}

fn for_each_table(statement: &str) -> String {
    TABLES.map(|table| format!("{statement} {table};")).concat()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_holder_that_a_restored_dump_lacks_is_waited_out() {
    let site = Site::shared().with_longest_ttl(Duration::from_secs(4));
    let dump = site.server.dump(site.schema(), &["--clean"]);
    for _ in 0..3 {
        expect(&mut run(&site.url), 0, "");
    }
    let (old, _proxy) = deaf_holder(&site).await;
    site.server.atomically(&dump);
    let new = lock(&site.client(), "job").await;
    assert!(old.is_lost() && new.fence() > old.fence());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_kind_of_restore_is_a_failover() {
    let truncate = format!("TRUNCATE {};", TABLES.join(", "));
    let delete = for_each_table("DELETE FROM");
    for (before, arguments) in [
        ("", &["--clean"][..]),
        ("", &["--clean", "--no-unlogged-table-data"]),
        (&truncate, &["--data-only"]),
        (&delete, &["--data-only"]),
        (&delete, &["--data-only", "--no-unlogged-table-data"]),
    ] {
        let site = Site::shared().with_longest_ttl(LONGEST_TTL);
        let dump = site.server.dump(site.schema(), arguments);
        let (old, _proxy) = deaf_holder(&site).await;
        site.sql(&format!("{before}\n{dump}"));
        assert_failover(&site.url, old.fence()).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn holders_and_waiters_that_the_dump_has_go_on() {
    let site = Site::shared();
    let holder = lock(&client(&site.direct_url()), "job").await;
    let mut next = enqueue(&site.client(), "job").await;
    let id = next.id();
    site.server.atomically(&site.server.dump(site.schema(), &["--clean"]));
    assert_failover(&site.url, next.sequence()).await;
    waits(&mut next).await;
    ok(holder.release()).await;
    assert_eq!(ok(next).await.id(), id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restore_that_is_under_way_is_named_and_not_disturbed() {
    let site = site_to_drop();
    let once = ["run", "--connect-timeout=60", "--once", "v1", "job", "true"];
    expect(&mut fairlock(&site.url, &once), 0, "");
    let sections =
        ["pre-data", "data", "post-data"].map(|part| site.server.dump(site.schema(), &["--section", part]));
    // The last call of a run that has ended may still be at work.
    site.server.atomically(&format!("DROP SCHEMA {} CASCADE", site.schema()));
    for section in &sections[..2] {
        site.server.atomically(section);
        assert_unreachable(&site.url, "restore is under way");
    }
    site.server.atomically(&sections[2]);
    assert_failover(&site.url, 0).await;
    assert!(ok(site.client().is_done("job", "v1")).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn emptied_tables_mend_themselves_as_after_a_failover() {
    for emptying in [
        format!("TRUNCATE {} RESTART IDENTITY", TABLES.join(", ")),
        format!(
            "SET session_replication_role = replica; {}",
            for_each_table("TRUNCATE").replace(';', " CASCADE;")
        ),
        for_each_table("DELETE FROM"),
        "TRUNCATE tickets".into(),
        "TRUNCATE sessions CASCADE".into(),
        "DELETE FROM store".into(),
        "ALTER SEQUENCE numbers RESTART".into(),
    ] {
        let site = Site::shared();
        let (old, _proxy) = deaf_holder(&site).await;
        site.sql(&emptying);
        assert_failover(&site.url, old.fence()).await;
        site.sql("DELETE FROM sessions WHERE id < 0");
        assert_no_failover(&site.url).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_join_that_has_waited_for_a_truncation_is_not_granted() {
    let site = Site::shared();
    let (_old, _proxy) = deaf_holder(&site).await;
    let newcomer = client(&site.direct_url());
    ok(lock(&newcomer, "other").await.release()).await;
    let database = site.connect().await;
    database.batch_execute("BEGIN; TRUNCATE tickets").await.unwrap();
    let attempt = tokio::spawn(newcomer.mutex("job").unwrap().try_lock().into_future());
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'tickets'::regclass AND NOT granted";
    while soon(database.query_one(waiting, &[])).await.unwrap().get::<_, i64>(0) == 0 {}
    database.batch_execute("COMMIT").await.unwrap();
    assert_eq!(soon(attempt).await.unwrap().unwrap_err().kind(), fairlock::ErrorKind::Busy);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn maintenance_is_no_failover() {
    let site = Site::shared();
    let holder = lock(&client(&site.direct_url()), "job").await;
    for statement in ["VACUUM (FULL, FREEZE)", "REINDEX TABLE", "ANALYZE"] {
        site.sql(&for_each_table(statement));
        assert_no_failover(&site.url).await;
    }
    ok(holder.release()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_made_from_a_template_is_a_copy() {
    let cluster = Cluster::start(Service::Postgres);
    let site = Site::on(&cluster);
    expect(&mut run(&site.url), 0, "");
    site.server.sql("\\connect postgres\nCREATE DATABASE copy TEMPLATE app");
    let old = lock(&site.client(), "job").await;
    assert_failover(&site.url.replace("/app?", "/copy?"), old.fence()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_that_is_dropped_under_a_direct_client_is_made_anew_as_after_a_failover() {
    let site = site_to_drop();
    let old = lock(&client(&site.direct_url()), "job").await;
    site.sql(&format!("DROP SCHEMA {} CASCADE", site.schema()));
    // It still has to stop its work.
    soon(old.lost()).await;
    assert_failover(&site.url, old.fence()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_client_that_knew_a_dropped_store_waits_out_its_leases() {
    let site = site_to_drop();
    let pooled = client_with(&site.url, Duration::from_secs(8));
    let old = lock(&pooled, "job").await;
    site.sql(&format!("DROP SCHEMA {} CASCADE", site.schema()));
    soon(old.lost()).await;
    drop(enqueue(&pooled, "other").await);
    assert_failover(&site.url, old.fence()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_look_at_a_copy_does_not_start_the_wait() {
    let site = Site::shared().with_longest_ttl(LONGEST_TTL);
    site.server.atomically(&site.server.dump(site.schema(), &["--clean"]));
    // The looker has to connect anew, as it does when the server is slow.
    let proxy = site.server.proxy();
    let cut = proxy.arm(Pick::next().containing("read_queues"), Action::LoseRequest);
    expect(&mut fairlock(&proxy.url(&site.root), &["status", "--connect-timeout=60"]), 0, "");
    assert!(cut.fired());
    assert_eq!(site.sql("SELECT expires FROM sessions WHERE id < 0"), "infinity");
    // What the original may have given since.
    let later = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint + 100000000";
    assert_failover(&site.url, site.sql(later).parse().unwrap()).await;
    assert_eq!(site.sql("SELECT bool_and(expires <= now() + ttl) FROM sessions WHERE id < 0"), "t");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_look_at_a_copy_does_not_clear_the_way_for_a_waiter() {
    let site = Site::shared().with_longest_ttl(LONGEST_TTL);
    // To the copy, these two are clients that go on with the original.
    let (holder, _holders_proxy) = deaf_holder(&site).await;
    let proxy = site.server.proxy();
    let mut waiter = enqueue(&client(&proxy.url(&site.root)), "job").await;
    proxy.refuse();
    site.server.atomically(&site.server.dump(site.schema(), &["--clean"]));

    let owner = format!("SELECT session FROM tickets WHERE number = {}", holder.fence());
    let let_the_holders_ttl_pass = format!("UPDATE sessions SET expires = now() WHERE id = ({owner})");
    let check =
        || fairlock(&site.url, &["check", "--connect-timeout=60", "job", &holder.fence().to_string()]);
    expect(&mut check(), 0, "");
    site.sql(&let_the_holders_ttl_pass);
    expect(&mut check(), 76, "");
    assert_ne!(site.sql(&owner), "");

    proxy.heal();
    eventually("the waiter to move to the copy", || {
        site.sql("SELECT bool_and(expires < 'infinity') FROM sessions WHERE id < 0") == "t"
    });
    waits(&mut waiter).await;
    let id = waiter.id();
    site.sql(&let_the_holders_ttl_pass);
    expect(&mut check(), 76, "");
    assert_eq!(ok(waiter).await.id(), id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_waiter_behind_a_hidden_ticket_is_not_taken_for_the_holder() {
    let site = Site::shared().with_longest_ttl(LONGEST_TTL);
    let proxy = site.server.proxy();
    let [ours, theirs] = [(); 2].map(|()| client(&proxy.url(&site.root)));
    let (holder, waiter) = (lock(&ours, "job").await, enqueue(&theirs, "job").await);
    let _slot = ok(ours.semaphore("gpus", 2).unwrap().acquire()).await;
    ok(theirs.semaphore("gpus", 2).unwrap().acquire().label("repair").reserve()).await;
    proxy.refuse();
    site.server.atomically(&site.server.dump(site.schema(), &["--clean"]));
    let role = site.schema();
    site.sql(&format!(
        "CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {role} TO {role};
         GRANT SELECT ON ALL TABLES IN SCHEMA {role} TO {role}"
    ));
    let look = |url, words: &[&str], code| expect(fairlock(url, words).arg("--connect-timeout=60"), code, "");
    look(&site.url, &["check", "job", &holder.fence().to_string()], 0);

    let owner = format!("SELECT session FROM tickets WHERE number = {}", holder.fence());
    site.sql(&format!("UPDATE sessions SET expires = now() WHERE id = ({owner})"));
    let readers_url = site.server.url_for_role(role);
    for url in [&site.url, &readers_url] {
        look(url, &["check", "job", &waiter.sequence().to_string()], 76);
        let status = look(url, &["status"], 0);
        assert!(status.contains("repair") && !status.contains("job"), "{status}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_observer_of_a_copy_sees_a_silent_leader_go() {
    let site = Site::shared().with_longest_ttl(LONGEST_TTL);
    let (leader, _proxy) = deaf_holder(&site).await;
    site.server.atomically(&site.server.dump(site.schema(), &["--clean"]));
    let mut observer = site.client().election("job").unwrap().observe();
    assert!(soon(observer.next()).await.unwrap().unwrap().is_some());
    let mut change = Box::pin(observer.next());
    waits(&mut change).await;
    let owner = format!("SELECT session FROM tickets WHERE number = {}", leader.fence());
    site.sql(&format!("UPDATE sessions SET expires = now() WHERE id = ({owner})"));
    assert!(soon(change).await.unwrap().unwrap().is_none());
    assert_eq!(site.sql("SELECT expires FROM sessions WHERE id < 0"), "infinity");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn records_are_loaded_also_into_a_store_that_a_client_has_made_meanwhile() {
    let site = site_to_drop();
    expect(&mut fairlock(&site.url, &["run", "--once", "v1", "job", "true"]), 0, "");
    let records = format!("--table={}.records", site.schema());
    let dump = site.server.dump(site.schema(), &["--data-only", &records]);
    site.sql(&format!("DROP SCHEMA {} CASCADE", site.schema()));
    expect(&mut run(&site.url), 0, "");
    site.server.sql(&dump);
    assert_failover(&site.url, 0).await;
    assert!(ok(site.client().is_done("job", "v1")).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_store_is_made_while_pg_restore_is_at_work() {
    let cluster = Cluster::start(Service::Postgres);
    let site = Site::on(&cluster);
    let restore = site.connect().await;
    restore.batch_execute("SET application_name = pg_restore").await.unwrap();
    assert_unreachable(&site.url, "pg_restore");
    restore.batch_execute("RESET application_name").await.unwrap();
    expect(&mut run(&site.url), 0, "");
}
