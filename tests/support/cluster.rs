//! A running ZooKeeper, etcd or PostgreSQL of one or more members.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Builder, Member, Proxy, servers, wait_for};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    ZooKeeper,
    Etcd,
    Postgres,
}

impl Service {
    /// The plain fairlock address of `root` (which starts with `/`) on these endpoints.
    pub fn url(self, endpoints: impl IntoIterator<Item = SocketAddr>, root: &str) -> String {
        let hosts = join(endpoints);
        match self {
            Service::ZooKeeper => format!("zk://{hosts}{root}"),
            Service::Etcd => format!("etcd://{hosts}{root}"),
            Service::Postgres => {
                format!(
                    "postgres://{hosts}/app?user=app&sslmode=disable&lock_schema={}",
                    root.trim_start_matches('/')
                )
            }
        }
    }
}

/// A root such as `/t0007` that no other test in this process has, nor one that starts like it.
pub fn unique_root() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("/t{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A proxy that carries peer traffic to member `to`, from one member or (`None`) from all.
pub(super) struct PeerProxy {
    pub from: Option<usize>,
    pub to: usize,
    pub proxy: Proxy,
}

/// Its members are killed when it is dropped.
pub struct Cluster {
    pub(super) service: Service,
    pub(super) members: Vec<Member>,
    pub(super) peer_proxies: Vec<PeerProxy>,
}

impl Cluster {
    pub fn builder(service: Service) -> Builder {
        Builder::new(service)
    }

    /// A single server with the default settings.
    pub fn start(service: Service) -> Cluster {
        Builder::new(service).start()
    }

    /// This process's one server, started on first use. Give each test a [`unique_root`].
    pub fn shared(service: Service) -> &'static Cluster {
        Self::shared_with(service, false)
    }

    /// Like [`shared`](Self::shared). With a [gateway](Builder::gateway) it is another server.
    pub fn shared_with(service: Service, gateway: bool) -> &'static Cluster {
        static SHARED: [[OnceLock<Cluster>; 2]; 3] = [const { [const { OnceLock::new() }; 2] }; 3];
        let shared = &SHARED[service as usize][usize::from(gateway)];
        shared.get_or_init(|| Builder::new(service).gateway(gateway).start())
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&self, index: usize) -> &Member {
        &self.members[index]
    }

    /// Every member's client address, as `host:port,host:port`.
    pub fn endpoints(&self) -> String {
        join(self.members.iter().map(Member::address))
    }

    /// The fairlock address of `root` on all members.
    pub fn url(&self, root: &str) -> String {
        self.service.url(self.members.iter().map(Member::address), root)
    }

    /// Waits until exactly one member claims to lead, and gives its index.
    pub fn leader(&self) -> usize {
        wait_for("a single leader", || {
            let mut leaders = (0..self.members.len()).filter(|&i| self.members[i].is_leader());
            leaders.next().filter(|_| leaders.next().is_none())
        })
    }

    /// Waits until every member that has not been killed serves clients.
    pub fn wait_ready(&self) {
        self.members.iter().filter(|member| member.pid().is_some()).for_each(Member::wait_ready);
    }

    /// Silences all traffic between a member and its peers. Its clients still reach it.
    pub fn isolate(&self, index: usize) {
        assert!(!self.peer_proxies.is_empty(), "isolate needs Builder::peer_proxies");
        let own = self.peer_proxies.iter().find(|peer| peer.to == index).expect("no such member");
        for peer in &self.peer_proxies {
            if peer.to == index || peer.from == Some(index) {
                peer.proxy.swallow();
            } else if peer.from.is_none() {
                peer.proxy.swallow_from(own.proxy.address());
            }
        }
    }

    /// Ends every isolation.
    pub fn rejoin(&self) {
        self.peer_proxies.iter().for_each(|peer| peer.proxy.heal());
    }

    /// An `etcdctl` command aimed at all members, to be given its arguments.
    pub fn etcdctl_command(&self) -> Command {
        let urls: Vec<_> = self.members.iter().map(Member::etcd_url).collect();
        let mut command = Command::new(servers::program("etcdctl"));
        command.env("ETCDCTL_API", "3").arg(format!("--endpoints={}", urls.join(",")));
        command.args(["--dial-timeout=30s", "--command-timeout=30s"]);
        command
    }

    /// Runs `etcdctl`, which must succeed, and gives its output.
    #[track_caller]
    pub fn etcdctl(&self, arguments: &[&str]) -> String {
        let output = self.etcdctl_command().args(arguments).output();
        let output = output.expect("run etcdctl; scripts/setup.sh installs it");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "etcdctl {arguments:?}: {complaint}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

fn join(endpoints: impl IntoIterator<Item = SocketAddr>) -> String {
    endpoints.into_iter().map(|endpoint| endpoint.to_string()).collect::<Vec<_>>().join(",")
}
