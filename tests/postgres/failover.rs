//! A standby takes over, with or without the latest commits.

use std::time::Duration;

use fairlock::ErrorKind::{Busy, Unreachable};
use fairlock::Guard;

use super::site::{LONGEST_TTL, Site, assert_unreachable, client_with, enqueue, lock, ok, soon, waits};
use crate::support::{Cluster, LIMIT, Service, eventually};

const TTL: Duration = Duration::from_secs(3);

fn pair() -> Cluster {
    Cluster::builder(Service::Postgres).members(2).start()
}

/// Lets the standby get what has been committed so far, and stops it.
fn cut_off_standby(cluster: &Cluster) {
    let written = cluster.member(0).sql("SELECT pg_current_wal_flush_lsn()");
    let has_all = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    eventually("the standby to catch up", || cluster.member(1).sql(&has_all) == "t");
    cluster.member(1).kill();
}

fn fail_over(cluster: &Cluster) {
    cluster.member(0).kill();
    if cluster.member(1).pid().is_none() {
        cluster.member(1).restart();
        cluster.member(1).wait_ready();
    }
    cluster.member(1).promote();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_prompt_failover_keeps_holders_and_waiters_and_newcomers_wait() {
    let cluster = pair();
    cluster.member(0).set("synchronous_standby_names", "m1");
    let site = Site::on(&cluster).with_longest_ttl(LONGEST_TTL);
    let standby = cluster.member(1).url(&site.root);
    assert_unreachable(&standby, "it is a standby");
    let reversed = Service::Postgres.url([1, 0].map(|index| cluster.member(index).address()), &site.root);
    let holder = lock(&client_with(&reversed, LONGEST_TTL), "job").await;
    let mut next = enqueue(&site.client(), "job").await;
    let id = next.id();
    fail_over(&cluster);

    let newcomer = site.client();
    let busy = soon(newcomer.mutex("unused").unwrap().try_lock()).await.unwrap_err();
    assert_eq!(busy.kind(), Busy);
    let mut waiting = enqueue(&newcomer, "unused").await;
    assert!(ok(newcomer.queue("unused")).await[0].label().unwrap().contains("failover"));
    waits(&mut next).await;
    ok(holder.release()).await;
    assert_eq!(ok(next).await.id(), id);
    waits(&mut waiting).await;
    cluster.member(1).sql(&format!("DELETE FROM {}.sessions WHERE id < 0", site.schema()));
    drop(ok(waiting).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_holder_that_the_standby_never_heard_of_is_waited_out() {
    let cluster = pair();
    let site = Site::on(&cluster).with_longest_ttl(TTL * 2);
    let informed = client_with(&site.url, TTL * 2);
    ok(lock(&informed, "job").await.release()).await;
    cut_off_standby(&cluster);
    let unheard = lock(&client_with(&cluster.member(0).url(&site.root), TTL * 2), "job").await;
    // Its session has arrived, and its ticket has not.
    let half_heard = lock(&informed, "other").await;
    fail_over(&cluster);

    let newcomer = client_with(&site.url, TTL);
    let succeed = async |old: &Guard| {
        let new = lock(&newcomer, old.name()).await;
        assert!(old.is_lost() && new.fence() > old.fence());
    };
    tokio::join!(succeed(&unheard), succeed(&half_heard));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_whose_end_the_standby_missed_does_not_come_back() {
    let cluster = pair();
    let site = Site::on(&cluster).with_longest_ttl(LONGEST_TTL);
    let proxies = [0, 1].map(|index| cluster.member(index).proxy());
    let url = Service::Postgres.url(proxies.iter().map(|proxy| proxy.address()), &site.root);
    let old = lock(&client_with(&url, TTL), "job").await;
    let next = enqueue(&site.client(), "job").await;
    cut_off_standby(&cluster);
    proxies.iter().for_each(|proxy| proxy.refuse());
    let next = ok(next).await;
    fail_over(&cluster);
    let sql =
        |sql: &str| cluster.member(1).try_sql("app", &format!("SET search_path = {}; {sql}", site.schema()));
    assert_eq!(sql(&format!("SELECT count(*) FROM tickets WHERE number = {}", old.fence())).unwrap(), "1");
    proxies[1].heal();
    assert!(old.regain(LIMIT).await.is_err());
    ok(next.release()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_primary_without_its_synchronous_standby_renews_and_grants_nothing() {
    let cluster = pair();
    cluster.member(0).set("synchronous_standby_names", "m1");
    let site = Site::on(&cluster).with_longest_ttl(TTL);
    // The timeout ends the wait for the standby, and the server then reports a commit all the same.
    let settings = "options=-cstatement_timeout%3D300%20-cclient_min_messages%3Derror";
    let client = client_with(&format!("{}&{settings}", cluster.member(0).url(&site.root)), TTL);
    let holder = lock(&client, "job").await;
    cluster.member(1).kill();
    let request = client.mutex("other").unwrap().lock().timeout(TTL);
    let (_, refused) = tokio::join!(soon(holder.lost()), soon(request));
    assert_eq!(refused.unwrap_err().kind(), Unreachable);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn fences_rise_past_restarts_that_the_standby_missed() {
    let cluster = pair();
    let site = Site::on(&cluster).with_longest_ttl(TTL);
    let fence = async || enqueue(&client_with(&site.url, TTL), "job").await.sequence();
    let mut fences = vec![fence().await];
    cut_off_standby(&cluster);
    for _ in 0..3 {
        site.server.restart();
        site.server.wait_ready();
        fences.push(fence().await);
    }
    fail_over(&cluster);
    fences.push(fence().await);
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_holder_whose_claim_the_standby_missed_is_lost() {
    let cluster = pair();
    let site = Site::on(&cluster).with_longest_ttl(LONGEST_TTL);
    let [first, second] = [site.client(), site.client()].map(|client| client.pool("gpu", ["a"]).unwrap());
    let earlier = ok(first.acquire()).await;
    let ticket = ok(second.acquire().enqueue()).await;
    cut_off_standby(&cluster);
    ok(earlier.release()).await;
    let holder = ok(ticket).await;
    fail_over(&cluster);
    soon(holder.lost()).await;
}
