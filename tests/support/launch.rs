//! From settings to running servers. Every address that a server binds is on 127.0.0.1.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use super::cluster::PeerProxy;
use super::gateway::Gateway;
use super::member::Ports;
use super::{
    Cluster, Member, Protocol, Proxy, Service, class_archive, peers, postgres, scratch_dir, servers,
};

/// Settings for a [`Cluster`].
///
/// In configuration lines and flags, `{dir}` stands for the member's directory and `{spare_port}`
/// for a port reserved for it, as in `secureClientPort={spare_port}`. What is added comes after
/// the defaults, and so overrides them.
#[derive(Clone, Debug)]
pub struct Builder {
    service: Service,
    members: usize,
    tick: Duration,
    fsync: bool,
    peer_proxies: bool,
    quick_jvm: bool,
    config: Vec<String>,
    flags: Vec<String>,
    /// For the member's directory, where only the server may read them.
    files: Vec<(String, Vec<u8>)>,
    classpath: Vec<String>,
    main_class: String,
    https: bool,
    gateway: bool,
}

impl Builder {
    pub(super) fn new(service: Service) -> Builder {
        Builder {
            service,
            members: 1,
            tick: Duration::from_millis(if service == Service::Etcd { 100 } else { 200 }),
            fsync: false,
            peer_proxies: false,
            quick_jvm: true,
            config: Vec::new(),
            flags: Vec::new(),
            files: Vec::new(),
            classpath: Vec::new(),
            main_class: "org.apache.zookeeper.server.quorum.QuorumPeerMain".into(),
            https: false,
            gateway: false,
        }
    }

    /// The number of members; one by default.
    pub fn members(self, members: usize) -> Builder {
        Builder { members, ..self }
    }

    /// ZooKeeper's tick (200 ms), or etcd's heartbeat (100 ms; an election takes ten).
    pub fn tick(self, tick: Duration) -> Builder {
        Builder { tick, ..self }
    }

    /// Whether writes wait for the disk; off by default.
    pub fn fsync(self, fsync: bool) -> Builder {
        Builder { fsync, ..self }
    }

    /// Routes traffic between members through proxies, for [`Cluster::isolate`].
    pub fn peer_proxies(self) -> Builder {
        Builder { peer_proxies: true, ..self }
    }

    /// Whether clients reach each member through the service's own proxy: etcd's `grpc-proxy`, or PgBouncer.
    pub fn gateway(self, gateway: bool) -> Builder {
        Builder { gateway, ..self }
    }

    /// Whether the JVM is tuned to start quickly, not to run fast; on by default.
    pub fn quick_jvm(self, quick_jvm: bool) -> Builder {
        Builder { quick_jvm, ..self }
    }

    /// Adds a line to `zoo.cfg`, or to PostgreSQL's settings or rules of access.
    pub fn config(mut self, line: impl Into<String>) -> Builder {
        self.config.push(line.into());
        self
    }

    /// Adds a flag for ZooKeeper's JVM, or for etcd.
    pub fn flag(mut self, flag: impl Into<String>) -> Builder {
        self.flags.push(flag.into());
        self
    }

    /// Adds to ZooKeeper's class path, ahead of the default jars. See [`peers::jar`].
    pub fn classpath(mut self, entry: impl Into<String>) -> Builder {
        self.classpath.push(entry.into());
        self
    }

    /// Replaces ZooKeeper's main class, whose one argument is the path of `zoo.cfg`.
    pub fn main_class(self, class: impl Into<String>) -> Builder {
        Builder { main_class: class.into(), ..self }
    }

    /// Serves TLS, at [`Member::tls_address`], with the server certificate of `files`. With `clients`, only
    /// those are let in whom that authority has signed.
    #[cfg(target_os = "linux")]
    pub fn tls(mut self, files: &super::Certificates, clients: Option<&Path>) -> Builder {
        self.https = true;
        match self.service {
            Service::ZooKeeper => {
                self.classpath.push(peers::netty_classpath());
                self.config.extend([
                    "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory".into(),
                    "secureClientPortAddress=127.0.0.1".into(),
                    "secureClientPort={spare_port}".into(),
                    format!("ssl.keyStore.location={}", files.server_bundle.display()),
                    format!("ssl.trustStore.location={}", clients.unwrap_or(&files.ca).display()),
                    format!("ssl.clientAuth={}", if clients.is_some() { "need" } else { "none" }),
                ]);
            }
            Service::Etcd => {
                self.flags.push(format!("--cert-file={}", files.server_cert.display()));
                self.flags.push(format!("--key-file={}", files.server_key.display()));
                if let Some(ca) = clients {
                    self.flags
                        .extend(["--client-cert-auth".into(), format!("--trusted-ca-file={}", ca.display())]);
                }
            }
            Service::Postgres => {
                let (ca, key) = (clients.unwrap_or(&files.ca), &files.server_key);
                self.files.extend([("ca", ca), ("cert", &files.server_cert), ("key", key)].map(
                    |(name, path)| {
                        self.config.push(format!("ssl_{name}_file = '{{dir}}/{name}.pem'"));
                        (format!("{name}.pem"), fs::read(path).expect("read a PEM file"))
                    },
                ));
                self.config.push("ssl = on".into());
            }
        }
        self
    }

    /// Makes etcd's client URL `https`. Give it certificates with [`flag`](Self::flag).
    pub fn https(self) -> Builder {
        Builder { https: true, ..self }
    }

    /// Starts the members and waits until all serve clients.
    pub fn start(self) -> Cluster {
        let ports: Vec<_> = (0..self.members).map(|_| Ports::reserve()).collect();
        let mut peer_proxies = Vec::new();
        let peers = match self.service {
            Service::ZooKeeper => self.zookeeper_peers(&ports, &mut peer_proxies),
            Service::Etcd => self.etcd_peers(&ports, &mut peer_proxies),
            Service::Postgres => vec![Vec::new(); self.members],
        };
        let members = ports.into_iter().zip(peers).enumerate();
        let members = members.map(|(index, (ports, peers))| self.member(index, ports, peers));
        let mut cluster = Cluster { service: self.service, members: members.collect(), peer_proxies };
        cluster.wait_ready();
        for index in (1..self.members).filter(|_| self.service == Service::Postgres) {
            cluster.member(index).follow(cluster.member(0), &format!("m{index}"));
        }
        for member in cluster.members.iter_mut().filter(|_| self.gateway) {
            member.gateway = Some(Gateway::start(self.service, member));
        }
        cluster
    }

    fn member(&self, index: usize, ports: Ports, peers: Vec<String>) -> Member {
        let directory = scratch_dir();
        let path = directory.path().display().to_string();
        let spare_port = ports.spare.number().to_string();
        let expand = |text: &str| text.replace("{dir}", &path).replace("{spare_port}", &spare_port);
        let scheme = if self.https { "https" } else { "http" };
        let argv = match self.service {
            Service::ZooKeeper => {
                let config = [self.zookeeper_config(&ports), peers, self.config.clone()].concat();
                let file = |name| directory.path().join(name);
                fs::create_dir(file("data")).expect("create the data directory");
                fs::write(file("data/myid"), (index + 1).to_string()).expect("write myid");
                fs::write(file("zoo.cfg"), expand(&config.join("\n"))).expect("write zoo.cfg");
                self.zookeeper_argv()
            }
            Service::Etcd => [self.etcd_argv(index, &ports, scheme), peers, self.flags.clone()].concat(),
            Service::Postgres => {
                for (name, bytes) in &self.files {
                    fs::write(directory.path().join(name), bytes).expect("write a file");
                    super::process::set_mode(&directory.path().join(name), 0o600);
                }
                let config = Vec::from_iter(self.config.iter().map(|line| expand(line)));
                postgres::prepare(directory.path(), ports.client.number(), self.fsync, &config)
            }
        };
        let argv = argv.iter().map(|argument| expand(argument)).collect();
        Member::start(self.service, argv, scheme, ports, directory)
    }

    fn zookeeper_config(&self, ports: &Ports) -> Vec<String> {
        vec![
            "dataDir={dir}/data".into(),
            "clientPortAddress=127.0.0.1".into(),
            format!("clientPort={}", ports.client.number()),
            format!("tickTime={}", self.tick.as_millis()),
            "initLimit=50".into(),
            "syncLimit=25".into(),
            "maxSessionTimeout=600000".into(),
            "maxClientCnxns=0".into(),
            "clientPortListenBacklog=1024".into(),
            "admin.enableServer=false".into(),
            "4lw.commands.whitelist=*".into(),
            format!("forceSync={}", if self.fsync { "yes" } else { "no" }),
        ]
    }

    fn zookeeper_argv(&self) -> Vec<String> {
        let mut argv = vec!["java", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true"];
        if self.quick_jvm {
            argv.extend(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms32m", "-Xmx512m"]);
            argv.push(&class_archive::FLAG);
            argv.push("-Dzookeeper.preAllocSize=1024");
        }
        argv.push("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        argv.extend(self.flags.iter().map(String::as_str));
        let classpath = [self.classpath.clone(), vec![servers::zookeeper_classpath()]].concat().join(":");
        argv.extend(["-cp", &classpath, &self.main_class, "{dir}/zoo.cfg"]);
        argv.into_iter().map(String::from).collect()
    }

    /// Each member's `server.N` lines. Members may differ on where their peers are, so each
    /// ordered pair gets proxies of its own.
    fn zookeeper_peers(&self, ports: &[Ports], proxies: &mut Vec<PeerProxy>) -> Vec<Vec<String>> {
        if ports.len() == 1 {
            return vec![Vec::new()];
        }
        let mut line = |from: usize, to: usize| {
            let mut route = |target: SocketAddr, protocol| {
                if from == to { target } else { self.route(Some(from), to, target, protocol, proxies) }
            };
            let quorum = route(ports[to].peer.address(), Protocol::ZooKeeperQuorum);
            let election = route(ports[to].side.address(), Protocol::ZooKeeperElection);
            format!("server.{}={quorum}:{}", to + 1, election.port())
        };
        (0..ports.len()).map(|from| (0..ports.len()).map(|to| line(from, to)).collect()).collect()
    }

    fn etcd_argv(&self, index: usize, ports: &Ports, scheme: &str) -> Vec<String> {
        vec![
            servers::program("etcd"),
            format!("--name=m{index}"),
            "--data-dir={dir}/data".into(),
            format!("--listen-client-urls={scheme}://{}", ports.client.address()),
            format!("--advertise-client-urls={scheme}://{}", ports.client.address()),
            format!("--listen-peer-urls=http://{}", ports.peer.address()),
            format!("--listen-metrics-urls=http://{}", ports.side.address()),
            format!("--heartbeat-interval={}", self.tick.as_millis()),
            format!("--election-timeout={}", self.tick.as_millis() * 10),
            format!("--unsafe-no-fsync={}", !self.fsync),
            "--logger=zap".into(),
            "--log-level=warn".into(),
        ]
    }

    /// Each member's cluster flags. Members must agree on where each is, so each has one proxy,
    /// which tells its callers apart.
    fn etcd_peers(&self, ports: &[Ports], proxies: &mut Vec<PeerProxy>) -> Vec<Vec<String>> {
        let advertised: Vec<_> = (0..ports.len())
            .map(|to| self.route(None, to, ports[to].peer.address(), Protocol::EtcdPeer, proxies))
            .collect();
        let all = advertised.iter().enumerate().map(|(i, peer)| format!("m{i}=http://{peer}"));
        let all = format!("--initial-cluster={}", all.collect::<Vec<_>>().join(","));
        let flags = |own| vec![format!("--initial-advertise-peer-urls=http://{own}"), all.clone()];
        advertised.iter().map(flags).collect()
    }

    fn route(
        &self,
        from: Option<usize>,
        to: usize,
        target: SocketAddr,
        protocol: Protocol,
        proxies: &mut Vec<PeerProxy>,
    ) -> SocketAddr {
        if !self.peer_proxies {
            return target;
        }
        let proxy = Proxy::start(target, protocol);
        let address = proxy.address();
        proxies.push(PeerProxy { from, to, proxy });
        address
    }
}
