//! fairlock as a guest: at a busy pooler, on a full server, and behind a hosted service's proxy.

use std::time::Duration;

use rustix::process::Signal;
use tokio_postgres::NoTls;

use super::mock::HostedProxy;
use super::site::{Site, client, client_with, enqueue, expect, fairlock, lock, ok, run, soon, waits};
use crate::support::{Cluster, Service, eventually};

async fn application(site: &Site<'_>) -> Result<tokio_postgres::Client, tokio_postgres::Error> {
    let (client, connection) =
        tokio_postgres::connect(&format!("postgres://app@{}/app", site.server.address()), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_client_takes_one_place_at_a_pooler_whose_pool_is_busy() {
    let cluster = Cluster::builder(Service::Postgres).gateway(true).start();
    let site = Site::on(&cluster);
    expect(&mut run(&site.url), 0, "");
    let mut transactions = Vec::new();
    for _ in 0..8 {
        let transaction = application(&site).await.unwrap();
        transaction.batch_execute("BEGIN").await.unwrap();
        transactions.push(transaction);
    }
    let proxy = site.server.proxy();
    let hasty = fairlock::Client::builder(&proxy.url(&site.root)).connect_timeout(Duration::from_secs(6));
    let mutex = hasty.build().unwrap().mutex("job").unwrap();
    let is_kept_waiting =
        async || soon(mutex.lock()).await.unwrap_err().to_string().contains("its pool is busy");
    // On a busy machine, a login can be given up before the pooler has answered it.
    soon(async { while !is_kept_waiting().await {} }).await;
    let logins = proxy.counters().connections;
    is_kept_waiting().await;
    assert_eq!((proxy.counters().connections, proxy.open_connections()), (logins, 1));
    transactions[0].batch_execute("COMMIT").await.unwrap();
    drop(ok(site.client().mutex("job").unwrap().lock()).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn more_waiters_than_connections_leave_room_and_keep_their_order_through_a_restart() {
    let settings = Cluster::builder(Service::Postgres).config("max_connections = 18");
    let cluster = settings.config("superuser_reserved_connections = 3").start();
    let site = Site::on(&cluster);
    let holder = lock(&client_with(&site.url, Duration::from_secs(30)), "job").await;
    let mut tickets = Vec::new();
    for _ in 0..20 {
        tickets.push(enqueue(&site.client(), "job").await);
    }
    let ids = Vec::from_iter(tickets.iter().map(fairlock::Ticket::id));
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
    for restarts in [false, true] {
        if restarts {
            site.server.stop(Signal::INT);
            site.server.restart();
            site.server.wait_ready();
        }
        // Three at once are the last fifth.
        let mut room = Vec::new();
        soon(async {
            while room.len() < 3 {
                room.extend(application(&site).await);
            }
        })
        .await;
        drop(room);
        // On a busy machine the waiters' looks are slow, and can take every place for a while.
        let mut status = fairlock(&site.url, &["status", "job", "--connect-timeout", "2m"]);
        assert!(expect(&mut status, 0, "").contains("20 waiting"));
        eventually("the waiters to stand back", || site.sql(connections).parse::<u32>().unwrap() <= 12);
    }
    ok(holder.release()).await;
    for (ticket, id) in tickets.into_iter().zip(ids) {
        let guard = ok(ticket).await;
        assert_eq!(guard.id(), id);
        ok(guard.release()).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_waiter_leaves_room_within_the_limit_of_its_role() {
    let site = Site::shared();
    let role = site.schema();
    site.sql(&format!("CREATE ROLE {role} LOGIN CONNECTION LIMIT 2 IN ROLE app"));
    let url = site.server.url_for_role(role);
    let holder = lock(&client(&url), "job").await;
    let next = enqueue(&client(&url), "job").await;
    expect(&mut fairlock(&url, &["run", "-w", "40", "other", "true"]), 0, "");
    ok(holder.release()).await;
    drop(ok(next).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_passing_errors_of_other_poolers_end_no_hold_and_no_wait() {
    let site = Site::shared();
    let proxy = HostedProxy::start(site.server.direct_address());
    let url = Service::Postgres.url([proxy.address], &site.root);
    let mut holder = lock(&client(&url), "job").await;
    for code in ["XX000", "58000"] {
        let mut next = enqueue(&client(&url), "job").await;
        let before = proxy.errors();
        proxy.answer_with(Some((code, "could not get a connection from the pool")));
        let newcomer = tokio::spawn(client(&url).mutex("other").unwrap().lock().into_future());
        eventually("everyone to have been turned away", || proxy.errors() >= before + 12);
        proxy.answer_with(None);
        drop(soon(newcomer).await.unwrap().unwrap());
        waits(&mut next).await;
        ok(holder.release()).await;
        holder = ok(next).await;
    }
    proxy.answer_with(Some(("XX000", "Tenant or user not found")));
    expect(&mut run(&url), 77, "check the user");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_proxy_that_changes_the_process_id_can_be_listened_through() {
    let site = Site::shared();
    let proxy = HostedProxy::start(site.server.direct_address());
    let holder = lock(&site.client(), "job").await;
    let next = enqueue(&client(&format!("{}&listen=postgres://{}", site.url, proxy.address)), "job").await;
    eventually("the waiter to watch", || site.sql("SELECT max(cardinality(watchers)) FROM tickets") == "1");
    ok(holder.release()).await;
    drop(ok(next).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pooled_connection_that_was_left_read_only_serves_and_is_left_as_it_was() {
    let cluster = Cluster::builder(Service::Postgres).gateway(true).start();
    let site = Site::on(&cluster);
    let other = application(&site).await.unwrap();
    other.batch_execute("SET default_transaction_read_only = on").await.unwrap();
    expect(&mut fairlock(&site.url, &["run", "--record", "job", "true"]), 0, "");
    let state = "SELECT concat_ws(' ', current_setting('transaction_read_only'), current_setting('enable_seqscan'), \
                 (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels()), \
                 (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'), \
                 (SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'))";
    assert_eq!(other.query_typed_one(state, &[]).await.unwrap().get::<_, &str>(0), "on on 0 0 0 1");
}
