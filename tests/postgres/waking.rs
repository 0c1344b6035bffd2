//! Who is notified, with and without a pooler.

use std::io::Read;
use std::process::Stdio;

use super::site::{Site, client, enqueue, fairlock, lock, ok, soon, waits};
use crate::support::{Port, Protocol, Proxy, eventually, spawn_bound};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_release_notifies_one_waiter() {
    let site = Site::shared();
    let proxy = Proxy::start(site.server.direct_address(), Protocol::Postgres);
    let holder = lock(&client(&site.direct_url()), "job").await;
    let is_noted = || site.sql("SELECT count(*) FROM tickets WHERE position('held_ms' IN data) > 0") == "1";
    eventually("the hold's start to be noted", is_noted);
    let mut tickets = Vec::new();
    for _ in 0..8 {
        tickets.push(enqueue(&client(&proxy.url(&site.root)), "job").await);
    }
    let watched = "SELECT count(*) FROM tickets WHERE cardinality(watchers) > 0";
    eventually("every waiter to watch the ticket ahead", || site.sql(watched) == "8");

    ok(holder.release()).await;
    let _next = ok(tickets.remove(0)).await;
    // The note of the next hold is a write to its ticket, of which one more waiter hears.
    eventually("the next hold's start to be noted", is_noted);
    eventually("the news of that", || proxy.counters().notifications >= 2);
    waits(&mut tickets[0]).await;
    assert_eq!(proxy.counters().notifications, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn behind_a_pooler_only_the_listen_address_is_listened_on() {
    let site = Site::shared();
    let side = Proxy::start(site.server.direct_address(), Protocol::Postgres);
    let (plain, listening) =
        (site.client(), client(&format!("{}&listen=postgres://{}", site.url, side.address())));
    let watchers = || site.sql("SELECT cardinality(watchers) FROM tickets ORDER BY number LIMIT 1");
    let first = lock(&client(&site.direct_url()), "job").await;
    let mut second = enqueue(&plain, "job").await;
    waits(&mut second).await;
    assert_eq!(watchers(), "0");
    ok(first.release()).await;
    let mut holder = ok(second).await;

    for is_cut in [false, true] {
        let next = enqueue(&listening, "job").await;
        eventually("the waiter to watch", || watchers() == "1");
        if is_cut {
            side.refuse();
        }
        let before = side.counters().notifications;
        ok(holder.release()).await;
        drop(ok(next).await);
        assert_eq!(side.counters().notifications > before, !is_cut);
        holder = lock(&plain, "job").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_listen_address_that_cannot_serve_is_warned_of() {
    let (site, closed) = (Site::shared(), Port::reserve());
    ok(lock(&site.client(), "job").await.release()).await;
    let (pooler, server) = (site.server.address(), site.server.direct_address());
    for (listen, cause) in [
        (format!("{pooler}"), "it is a pooler"),
        (format!("{server}/postgres"), "another database"),
        (format!("{}", closed.address()), "connection refused"),
    ] {
        let mut command =
            fairlock(&format!("{}&listen=postgres://{listen}", site.url), &["run", "job", "cat"]);
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = spawn_bound(command);
        let bytes = std::io::BufReader::new(child.stderr.as_mut().unwrap()).bytes().map(Result::unwrap);
        let line = String::from_utf8(bytes.take_while(|&byte| byte != b'\n').collect()).unwrap();
        assert!(line.contains("cannot listen") && line.contains(cause), "{line}");
        assert!(child.wait().unwrap().success());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_administrator_can_end_a_session_with_sql() {
    let site = Site::shared();
    let holder = lock(&client(&site.direct_url()), "job").await;
    let next = enqueue(&client(&site.direct_url()), "job").await;
    site.sql(&format!(
        "DELETE FROM sessions WHERE id = (SELECT session FROM tickets WHERE number = {})",
        holder.fence()
    ));
    soon(holder.lost()).await;
    drop(ok(next).await);
}
