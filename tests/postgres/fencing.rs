//! `check_grant`, in the application's own transactions.

use std::time::Duration;

use fairlock::postgres::STALE;

use super::site::{Site, client, client_with, enqueue, lock, ok, soon, waits};

#[allow(dead_code)]
#[path = "../../examples/fenced_postgres.rs"]
mod example;

/// The SQLSTATE of a refusal.
async fn check(database: &tokio_postgres::Client, name: &str, fence: u64) -> Result<(), String> {
    let checked = soon(database.execute("SELECT check_grant($1, $2)", &[&name, &fence.cast_signed()])).await;
    checked.map(drop).map_err(|error| error.code().unwrap().code().into())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_a_grant_that_holds_passes() {
    let site = Site::shared();
    let (client, database) = (site.client(), site.connect().await);
    let (holder, waiter) = (lock(&client, "a/b").await, enqueue(&client, "a/b").await);
    let fence = holder.fence();
    assert_eq!(check(&database, "/a/b/", fence).await, Ok(()));
    assert_eq!(check(&database, "a", fence).await, Err(STALE.into()));
    assert_eq!(check(&database, "a/b", waiter.sequence()).await, Err("40001".into()));
    ok(holder.release()).await;
    assert_eq!(check(&database, "a/b", fence).await, Err(STALE.into()));

    let (table, slots) = (client.rwlock("table").unwrap(), client.semaphore("gpu", 2).unwrap());
    let guards = [
        ok(table.read()).await,
        ok(table.read()).await,
        ok(slots.acquire()).await,
        ok(slots.acquire()).await,
    ];
    for guard in &guards {
        assert_eq!(check(&database, guard.name(), guard.fence()).await, Ok(()));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_release_waits_for_a_checked_transaction_and_holds_up_nothing_else() {
    let site = Site::shared();
    let (ours, database) = (client(&site.direct_url()), site.connect().await);
    let holder = lock(&ours, "job").await;
    database.batch_execute("BEGIN").await.unwrap();
    check(&database, "job", holder.fence()).await.unwrap();
    let mut next = enqueue(&client(&site.direct_url()), "job").await;
    ok(site.client().revoke("job", None)).await;
    soon(holder.revoked()).await;
    let mut releasing = Box::pin(holder.release());
    waits(&mut releasing).await;
    ok(lock(&ours, "other").await.release()).await;
    waits(&mut next).await;
    database.batch_execute("COMMIT").await.unwrap();
    ok(releasing).await;
    drop(ok(next).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_next_task_of_one_client_passes_only_after_the_last_ones_transaction() {
    let site = Site::shared();
    let (client, first, second) = (site.client(), site.connect().await, site.connect().await);
    let (holder, next) = (lock(&client, "job").await, enqueue(&client, "job").await);
    first.batch_execute("BEGIN").await.unwrap();
    check(&first, "job", holder.fence()).await.unwrap();
    drop(holder);
    let next = ok(next).await;
    assert_eq!(check(&second, "job", next.fence()).await, Err("40001".into()));
    first.batch_execute("COMMIT").await.unwrap();
    soon(async { while check(&second, "job", next.fence()).await.is_err() {} }).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_expired_holders_lock_passes_on_only_after_its_checked_transaction() {
    let site = Site::shared();
    let (proxy, database, late) = (site.server.proxy(), site.connect().await, site.connect().await);
    let (stale, theirs) =
        (client_with(&proxy.url(&site.root), Duration::from_secs(3)), client(&site.direct_url()));
    let (holder, _unchecked) = (lock(&stale, "job").await, lock(&stale, "other").await);
    database.batch_execute("BEGIN").await.unwrap();
    check(&database, "job", holder.fence()).await.unwrap();
    let mut next = enqueue(&theirs, "job").await;
    proxy.refuse();
    // This shows that the session has been ended.
    drop(lock(&theirs, "other").await);
    assert_eq!(check(&late, "job", holder.fence()).await, Err(STALE.into()));
    proxy.heal();
    assert!(holder.regain(Duration::from_secs(5)).await.is_err());
    waits(&mut next).await;
    database.batch_execute("COMMIT").await.unwrap();
    drop(ok(next).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_snapshot_does_not_bring_a_grant_back() {
    let site = Site::shared();
    let (holder, database) = (lock(&site.client(), "job").await, site.connect().await);
    database.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM tickets").await.unwrap();
    let fence = holder.fence();
    ok(holder.release()).await;
    assert_eq!(check(&database, "job", fence).await, Err("40001".into()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_example_runs() {
    example::run(Site::shared().direct_url().split_once("&lock_schema").unwrap().0).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_client_waits_for_a_checked_transaction_even_behind_a_hand_over() {
    let site = Site::shared();
    let (ours, database) = (client(&site.direct_url()), site.connect().await);
    let (first, second) = (lock(&ours, "job").await, enqueue(&ours, "job").await);
    let mut outsider = enqueue(&client(&site.direct_url()), "job").await;
    database.batch_execute("BEGIN").await.unwrap();
    check(&database, "job", first.fence()).await.unwrap();
    waits(&mut outsider).await;
    drop(first);
    ok(ok(second).await.release()).await;
    waits(&mut outsider).await;
    database.batch_execute("COMMIT").await.unwrap();
    drop(ok(outsider).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_forced_removal_stops_new_checks_and_waits_only_for_the_old() {
    let site = Site::shared();
    let (holder, old, new) =
        (lock(&client(&site.direct_url()), "job").await, site.connect().await, site.connect().await);
    old.batch_execute("BEGIN").await.unwrap();
    check(&old, "job", holder.fence()).await.unwrap();
    let operator = site.client();
    let mut removing = tokio::spawn(async move { ok(operator.force_revoke("job", None)).await });
    soon(holder.lost()).await;
    assert_eq!(check(&new, "job", holder.fence()).await, Err(STALE.into()));
    waits(&mut removing).await;
    let hasty = fairlock::Client::builder(&site.url).connect_timeout(Duration::from_secs(2)).build().unwrap();
    let names_the_cause =
        async || hasty.force_revoke("job", None).await.unwrap_err().to_string().contains("check_grant");
    soon(async { while !names_the_cause().await {} }).await;
    old.batch_execute("COMMIT").await.unwrap();
    assert_eq!(removing.await.unwrap().len(), 1);
}
