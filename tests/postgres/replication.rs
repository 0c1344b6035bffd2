//! A database that publishes its tables, and a move to its subscriber.

use std::time::Duration;

use rustix::process::Signal;

use super::site::{
    Site, assert_failover, assert_unreachable, client, client_with, expect, fairlock, lock, run, soon,
};
use crate::support::{Cluster, Member, Service, eventually};

fn publisher() -> Cluster {
    let cluster = Cluster::builder(Service::Postgres).config("wal_level = logical").start();
    cluster
        .member(0)
        .sql("CREATE TABLE orders (id integer PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES");
    cluster
}

fn subscriber() -> Cluster {
    let cluster = Cluster::start(Service::Postgres);
    cluster.member(0).sql("CREATE TABLE orders (id integer PRIMARY KEY)");
    cluster
}

fn assert_replicates(from: &Member, to: &Member, order: u32) {
    from.sql(&format!("INSERT INTO orders VALUES ({order})"));
    eventually("the order to arrive", || to.sql("SELECT max(id) FROM orders") == order.to_string());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_schema_is_made_that_would_stop_a_subscriber_and_the_remedy_works() {
    let (blue, green) = (publisher(), subscriber());
    let site = Site::on(&blue);
    let green = green.member(0);
    green.subscribe(site.server);
    expect(
        &mut run(&site.url),
        78,
        &format!("lock_schema={}' | psql ADDRESS` for every subscriber", site.schema()),
    );
    assert_eq!(site.sql(&format!("SELECT to_regnamespace('{}')", site.schema())), "");
    assert_replicates(site.server, green, 1);

    let sql = expect(&mut fairlock(&site.url, &["schema"]), 0, "");
    for server in [green, site.server] {
        server.try_sql("app", &sql).unwrap();
    }
    expect(&mut run(&site.url), 0, "");
    assert_replicates(site.server, green, 2);
    green.sql("ALTER SUBSCRIPTION everything REFRESH PUBLICATION");
    green.await_copies();
    expect(&mut fairlock(&site.url, &["run", "--record", "job", "true"]), 0, "");
    assert_replicates(site.server, green, 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_move_to_a_subscriber_that_lags_is_a_failover_and_fences_rise_from_a_later_timeline() {
    let (blue, green) = (publisher(), subscriber());
    let site = Site::on(&blue);
    let green = green.member(0);
    site.server.stop(Signal::INT);
    let mut reset = site.server.postgres_tool("pg_resetwal", "postgres");
    assert!(reset.args(["-l", "000000050000000100000001", "data"]).output().unwrap().status.success());
    site.server.restart();
    site.server.wait_ready();
    let site = site.with_longest_ttl(Duration::from_secs(60));
    assert_eq!(site.sql("SELECT timeline FROM store"), "5");
    green.sql(&site.server.dump(site.schema(), &["--schema-only"]));
    green.subscribe(site.server);
    green.sql("ALTER SUBSCRIPTION everything DISABLE");

    // The subscriber misses a whole era.
    site.server.restart();
    let old = lock(&client(&site.url), "job").await;
    site.server.kill();
    assert_failover(&green.url(&site.root), old.fence()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_primary_that_an_administrator_has_made_read_only_grants_nothing() {
    let cluster = Cluster::builder(Service::Postgres).gateway(true).start();
    let site = Site::on(&cluster);
    let holder = lock(&client_with(&site.url, Duration::from_secs(4)), "job").await;
    site.sql("ALTER DATABASE app SET default_transaction_read_only = on");
    site.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'");
    for url in [site.direct_url(), site.url.clone()] {
        assert_unreachable(&url, "read-only");
    }
    soon(holder.lost()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_that_was_made_before_its_database_subscribed_is_a_copy_all_the_same() {
    let (blue, green) = (publisher(), subscriber());
    let site = Site::on(&blue).with_longest_ttl(Duration::from_secs(60));
    let green = green.member(0);
    green.try_sql("app", &fairlock::postgres::schema(&site.url).unwrap()).unwrap();
    // Its row would keep that table from being copied.
    site.sql(
        "DROP PUBLICATION everything; CREATE PUBLICATION everything FOR TABLE records, sessions, tickets",
    );
    green.subscribe(site.server);
    green.sql("DROP SUBSCRIPTION everything");
    let old = lock(&client(&site.url), "job").await;
    assert_failover(&green.url(&site.root), old.fence()).await;
}
