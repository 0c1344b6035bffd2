//! A root on a server, seen both through fairlock and through a plain ZooKeeper client.

use std::time::Duration;

use fairlock::{Client, ClientBuilder};
use zookeeper_client as zk;

use crate::expect::{eventually, ok};
use crate::support::{self, Cluster, Service};

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub root: String,
    pub plain: zk::Client,
    pub observer: Client,
}

/// No test waits for as long as this TTL, so expiry cannot tidy up after a fault.
pub fn builder(url: &str) -> ClientBuilder {
    support::log::keep_everything();
    Client::builder(url).ttl(Duration::from_secs(300)).connect_timeout(support::LIMIT / 2)
}

pub fn client(url: &str) -> Client {
    builder(url).build().unwrap()
}

pub fn plain_connector() -> zk::Connector {
    zk::Client::connector().with_session_timeout(2 * support::LIMIT)
}

impl Site<'_> {
    pub async fn shared() -> Site<'static> {
        Site::on(Cluster::shared(Service::ZooKeeper)).await
    }

    pub async fn on(cluster: &Cluster) -> Site<'_> {
        let root = support::unique_root();
        let plain = plain_connector().connect(&cluster.endpoints()).await.unwrap();
        Site { cluster, observer: client(&cluster.url(&root)), root, plain }
    }

    /// A new client. `options` is empty or starts with `?`.
    pub fn client(&self, options: &str) -> Client {
        client(&format!("{}{options}", self.cluster.url(&self.root)))
    }

    pub fn path(&self, below: &str) -> String {
        format!("{}/{below}", self.root)
    }

    /// Makes a node that is open to all, and its parents. Gives its name.
    pub async fn create(&self, below: &str, data: &[u8], mode: zk::CreateMode) -> String {
        let path = self.path(below);
        let (parent, name) = path.rsplit_once('/').unwrap();
        self.plain
            .mkdir(parent, &zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all()))
            .await
            .unwrap();
        let (_, number) =
            self.plain.create(&path, data, &mode.with_acls(zk::Acls::anyone_all())).await.unwrap();
        if mode == zk::CreateMode::EphemeralSequential { format!("{name}{number}") } else { name.into() }
    }

    pub async fn children(&self, name: &str) -> Vec<String> {
        self.plain.list_children(&self.path(name)).await.unwrap()
    }

    /// Waits for the one write that a long hold makes to its ticket.
    pub async fn hold_is_noted(&self, name: &str) {
        let is_noted = async || ok(self.observer.queue(name)).await[0].held_since().is_some();
        eventually("the time of the grant", is_noted).await;
    }

    pub async fn queue_reaches(&self, name: &str, length: usize) {
        let reached = async || ok(self.observer.queue(name)).await.len() == length;
        eventually("the queue to reach its length", reached).await;
    }
}

#[track_caller]
pub fn assert_mentions(error: &fairlock::Error, words: &str) {
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}
