//! The faults that the other tests rely on really happen.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{self, Action, Cluster, Pick, Service, eventually, unique_root};

#[test]
#[ignore = "needs etcd"]
fn a_lost_reply_is_of_a_write_that_was_applied() {
    let cluster = Cluster::shared(Service::Etcd);
    let proxy = cluster.member(0).proxy();
    for (action, stored) in [(Action::LoseReply, "value"), (Action::LoseRequest, "")] {
        let key = unique_root();
        let fault = proxy.arm(Pick::next().containing(&key), action);
        let mut put = std::process::Command::new(support::servers::program("etcdctl"));
        put.env("ETCDCTL_API", "3").arg(format!("--endpoints={}", proxy.address()));
        assert!(!put.args(["put", &key, "value"]).output().unwrap().status.success());
        fault.wait();
        assert_eq!(cluster.etcdctl(&["get", "--print-value-only", &key]).trim(), stored);
    }
}

#[test]
#[ignore = "needs ZooKeeper"]
fn a_refusing_proxy_closes_its_port_until_healed() {
    let cluster = Cluster::start(Service::ZooKeeper);
    let member = cluster.member(0);
    let proxy = support::Proxy::start(member.address(), support::Protocol::Raw);
    proxy.refuse();
    assert!(TcpStream::connect(proxy.address()).is_err());
    proxy.heal();
    let mut stream = TcpStream::connect(proxy.address()).unwrap();
    stream.write_all(b"ruok").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "imok");
    assert_eq!(member.metric("zk_watch_count"), 0.0);
}

fn an_isolated_leader_is_replaced_and_rejoins(service: Service) {
    let cluster = Cluster::builder(service).members(3).peer_proxies().start();
    let old = cluster.leader();
    cluster.isolate(old);
    eventually("another leader", || (0..3).any(|i| i != old && cluster.member(i).is_leader()));
    eventually("the old leader to step down", || !cluster.member(old).is_leader());
    assert!(!cluster.member(old).is_ready());
    cluster.rejoin();
    cluster.wait_ready();
}

#[test]
#[ignore = "needs ZooKeeper"]
fn an_isolated_zookeeper_leader_is_replaced_and_rejoins() {
    an_isolated_leader_is_replaced_and_rejoins(Service::ZooKeeper);
}

#[test]
#[ignore = "needs etcd"]
fn an_isolated_etcd_leader_is_replaced_and_rejoins() {
    an_isolated_leader_is_replaced_and_rejoins(Service::Etcd);
}
