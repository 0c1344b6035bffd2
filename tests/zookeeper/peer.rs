//! Real Curator and kazoo processes, which take orders a line at a time.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use tempfile::TempDir;

use crate::expect::eventually;
use crate::support::{self, Cluster, peers};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/zookeeper/peers");

/// The directory of our compiled Java classes.
pub fn classes() -> String {
    static CLASSES: LazyLock<TempDir> = LazyLock::new(|| {
        let directory = support::scratch_dir();
        let mut javac = Command::new("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &peers::curator_classpath(), "-d"]);
        javac.arg(directory.path()).args(["CuratorPeer.java", "WornServer.java"]).current_dir(SOURCES);
        assert!(support::spawn_bound(javac).wait().unwrap().success(), "javac failed");
        directory
    });
    CLASSES.path().display().to_string()
}

pub struct Peer {
    child: Child,
    said: Arc<Mutex<BTreeSet<String>>>,
}

impl Peer {
    pub fn curator(cluster: &Cluster) -> Peer {
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp"]);
        java.arg(format!("{}:{}", classes(), peers::curator_classpath())).arg("CuratorPeer");
        Peer::start(java, cluster)
    }

    pub fn kazoo(cluster: &Cluster) -> Peer {
        let mut python = Command::new(peers::python());
        python.arg(format!("{SOURCES}/kazoo_peer.py"));
        Peer::start(python, cluster)
    }

    fn start(mut command: Command, cluster: &Cluster) -> Peer {
        command.arg(cluster.endpoints()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = support::spawn_bound(command);
        let (output, said) = (child.stdout.take().unwrap(), Arc::<Mutex<BTreeSet<_>>>::default());
        let heard = said.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                heard.lock().unwrap().insert(line);
            }
        });
        Peer { child, said }
    }

    /// Gives the order `CONTENDER VERB ARGUMENT...`.
    pub fn order(&self, order: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").expect("the peer has ended");
    }

    pub fn has_said(&self, line: &str) -> bool {
        self.said.lock().unwrap().contains(line)
    }

    #[track_caller]
    pub fn says(&self, line: &str) -> impl Future<Output = ()> {
        eventually("the peer's report", async move || self.has_said(line))
    }

    /// Gives an order, and waits until it is carried out.
    pub async fn does(&self, order: &str) {
        self.order(order);
        self.says(&order.split(' ').take(2).collect::<Vec<_>>().join(" ")).await;
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
