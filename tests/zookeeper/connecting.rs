//! A failure to connect names its cause.

use std::io::Write;
use std::time::Duration;

use fairlock::{Error, ErrorKind};

use super::site::{assert_mentions, builder};
use crate::expect::{eventually, fails, ok};
use crate::support::{Cluster, Port, Service};

async fn unreachable(url: &str) -> Error {
    fails(ErrorKind::Unreachable, builder(url).connect_timeout(Duration::from_secs(2)).connect()).await
}

#[tokio::test]
async fn a_closed_port_and_another_service_are_told_apart() {
    let (closed, other) = (Port::reserve(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (closed, address) = (closed.address(), other.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in other.incoming().flatten() {
            let _ = stream.write_all(b"SSH-2.0-other\r\n");
            let _ = stream.shutdown(std::net::Shutdown::Write);
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    let error = unreachable(&format!("zk://{closed},{address}/locks")).await;
    assert_mentions(&error, &format!("{closed}: connection refused"));
    assert_mentions(&error, &format!("{address}: what answers is not ZooKeeper"));
}

#[test]
fn a_login_or_certificate_that_cannot_work_is_refused_before_connecting() {
    for (url, words) in [
        ("zk://ops@127.0.0.1/locks", "no password"),
        ("zk://o%3Aps:secret@127.0.0.1/locks", "colon"),
        ("zk://ops@127.0.0.1/locks?password_file=/nonexistent", "password file"),
        ("zks://127.0.0.1/locks?ca=/nonexistent", "cannot read"),
        ("zks://a..b/locks", "no certificate can name"),
    ] {
        let error = builder(url).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_mentions(&error, words);
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn the_connection_limit_is_named_and_passes() {
    let cluster = Cluster::builder(Service::ZooKeeper).config("maxClientCnxns=2").start();
    let url = cluster.url("/locks");
    let (first, _second) = (ok(builder(&url).connect()).await, ok(builder(&url).connect()).await);
    assert_mentions(&unreachable(&url).await, "maxClientCnxns");
    ok(first.close()).await;
    ok(builder(&url).connect()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_server_without_a_quorum_is_named() {
    let cluster = Cluster::builder(Service::ZooKeeper).members(2).start();
    cluster.member(1).kill();
    eventually("the quorum to be missed", async || !cluster.member(0).is_ready()).await;
    assert_mentions(&unreachable(&cluster.member(0).url("/locks")).await, "no quorum");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_read_only_member_is_named() {
    let cluster = Cluster::builder(Service::ZooKeeper).members(2).flag("-Dreadonlymode.enabled=true").start();
    cluster.member(1).kill();
    let is_read_only = async || cluster.member(0).four_letters("isro").is_ok_and(|answer| answer == "ro");
    eventually("the member to turn read-only", is_read_only).await;
    assert_mentions(&unreachable(&cluster.member(0).url("/locks")).await, "read-only");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn local_sessions_and_a_lack_of_sasl_are_named() {
    let cluster = Cluster::builder(Service::ZooKeeper).members(2).config("localSessionsEnabled=true").start();
    let client = builder(&cluster.url("/locks")).build().unwrap();
    assert_mentions(
        &fails(ErrorKind::Io, client.mutex("job").unwrap().lock()).await,
        "localSessionsUpgradingEnabled",
    );
    let sasl = builder(&format!("zk://ops:secret@{}/locks?auth=sasl", cluster.endpoints()));
    assert_mentions(&fails(ErrorKind::Denied, sasl.connect()).await, "fips-mode");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn no_session_owns_more_paths_than_a_server_can_log_at_its_end() {
    let cluster = Cluster::start(Service::ZooKeeper);
    let client = builder(&cluster.url("/locks")).build().unwrap();
    let lock = client.rwlock(&vec!["n".repeat(199); 5].join("/")).unwrap();
    let _guards = ok(futures_util::future::try_join_all((0..2200).map(|_| lock.read().into_future()))).await;
    let dump = cluster.member(0).four_letters("dump").unwrap();
    let owned = Vec::from_iter(dump.split("\n0x").map(|session| session.matches("\t/locks/").count()));
    assert!(owned.iter().sum::<usize>() == 2200 && owned.iter().all(|&count| count < 900), "{owned:?}");
    // Or else the tests' exit would wait for thousands of releases on a server that has gone.
    ok(client.close()).await;
}
