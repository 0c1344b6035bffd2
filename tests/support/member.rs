//! One server process. Its ports and data stay its own across kills and restarts.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Signal;
use tempfile::TempDir;

use super::gateway::Gateway;
use super::process::spawn_bound_by;
use super::{LIMIT, Port, Protocol, Proxy, Service, eventually_within, postgres, wait_for};

pub(super) struct Ports {
    pub client: Port,
    pub peer: Port,
    /// ZooKeeper's elections, or etcd's metrics.
    pub side: Port,
    pub spare: Port,
}

impl Ports {
    pub fn reserve() -> Ports {
        let [client, peer, side, spare] = std::array::from_fn(|_| Port::reserve());
        Ports { client, peer, side, spare }
    }
}

pub struct Member {
    service: Service,
    argv: Vec<String>,
    etcd_scheme: &'static str,
    process: Mutex<Option<Child>>,
    frozen: AtomicBool,
    ports: Ports,
    pub(super) gateway: Option<Gateway>,
    directory: TempDir,
}

impl Member {
    pub(super) fn start(
        service: Service,
        argv: Vec<String>,
        etcd_scheme: &'static str,
        ports: Ports,
        directory: TempDir,
    ) -> Member {
        let (process, frozen) = Default::default();
        let member = Member { service, argv, etcd_scheme, process, frozen, ports, gateway: None, directory };
        member.restart();
        member
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.gateway.as_ref().map_or(self.direct_address(), Gateway::address)
    }

    /// The server's own client port, behind any gateway.
    pub fn direct_address(&self) -> SocketAddr {
        self.ports.client.address()
    }

    /// The address whose port `{spare_port}` stood for.
    pub fn spare_address(&self) -> SocketAddr {
        self.ports.spare.address()
    }

    /// Where it serves TLS, if it was started with [`Builder::tls`](super::Builder::tls).
    pub fn tls_address(&self) -> SocketAddr {
        if self.service == Service::ZooKeeper { self.spare_address() } else { self.address() }
    }

    /// The fairlock address of `root` on this member alone.
    pub fn url(&self, root: &str) -> String {
        self.service.url([self.address()], root)
    }

    /// The client URL as etcd's own tools write it.
    pub fn etcd_url(&self) -> String {
        format!("{}://{}", self.etcd_scheme, self.direct_address())
    }

    /// Holds `data/`, `log` and, for ZooKeeper, `zoo.cfg`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A new fault proxy in front of this member's plain client port.
    pub fn proxy(&self) -> Proxy {
        let protocol = match self.service {
            Service::ZooKeeper => Protocol::ZooKeeper,
            Service::Etcd => Protocol::Etcd,
            Service::Postgres => Protocol::Postgres,
        };
        Proxy::start(self.address(), protocol)
    }

    /// `None` once killed.
    pub fn pid(&self) -> Option<u32> {
        self.process().as_ref().map(Child::id)
    }

    /// Ends it as a crash would, and waits for the process to go.
    pub fn kill(&self) {
        self.stop(self.fatal_signal());
    }

    /// On QUIT, PostgreSQL writes nothing more either. But it ends its children and frees its shared memory.
    fn fatal_signal(&self) -> Signal {
        if self.service == Service::Postgres { Signal::QUIT } else { Signal::KILL }
    }

    /// Sends a signal that ends it, and waits for the process to go.
    pub fn stop(&self, signal: Signal) {
        if self.service == Service::Postgres && self.frozen.load(Ordering::SeqCst) {
            self.thaw();
        }
        if let Some(mut child) = self.process().take() {
            if matches!(child.try_wait(), Ok(None)) {
                super::signal(&child, signal);
            }
            let _ = child.wait();
        }
        self.frozen.store(false, Ordering::SeqCst);
    }

    /// Kills it if it runs, and starts it on the same data. This does not wait, since readiness
    /// may need other members: see [`wait_ready`](Self::wait_ready).
    pub fn restart(&self) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.directory().join("log"));
        let log = log.expect("open the server's log");
        let mut command = match self.service {
            Service::Postgres => postgres::command(&self.argv[0], self.directory()),
            _ => Command::new(&self.argv[0]),
        };
        command.args(&self.argv[1..]).current_dir(self.directory()).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("share the server's log")).stderr(log);
        *self.process() = Some(spawn_bound_by(command, self.fatal_signal()));
    }

    /// Sends STOP: connections stay open, and nothing is answered.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        self.frozen.store(true, Ordering::SeqCst);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
        self.frozen.store(false, Ordering::SeqCst);
    }

    /// Waits until it serves clients.
    pub fn wait_ready(&self) {
        eventually_within(2 * LIMIT, "the server to start", || {
            let exit = self.process().as_mut().expect("it was killed").try_wait();
            assert!(matches!(exit, Ok(None)), "{} ended: {exit:?}", self.argv[0]);
            self.is_ready()
        });
    }

    /// Whether it serves clients now.
    pub fn is_ready(&self) -> bool {
        match self.service {
            Service::ZooKeeper => self.four_letters("srvr").is_ok_and(|text| text.contains("Mode:")),
            Service::Etcd => {
                self.http_get("/health").is_ok_and(|text| text.contains(r#""health":"true""#))
                    && TcpStream::connect(self.direct_address()).is_ok()
            }
            Service::Postgres => self.is_standby().is_some(),
        }
    }

    /// Whether it claims to lead. A single server does; a dead or frozen one does not.
    pub fn is_leader(&self) -> bool {
        match self.service {
            Service::ZooKeeper => self
                .four_letters("srvr")
                .is_ok_and(|text| text.contains("Mode: leader") || text.contains("Mode: standalone")),
            Service::Etcd => self.try_metric("etcd_server_is_leader") == Some(1.0),
            Service::Postgres => self.is_standby() == Some(false),
        }
    }

    fn is_standby(&self) -> Option<bool> {
        let is_running = !self.frozen.load(Ordering::SeqCst);
        Some(is_running.then(|| self.try_sql("postgres", "SELECT pg_is_in_recovery()"))?.ok()? == "t")
    }

    /// ZooKeeper's answer to a four-letter word such as `mntr` or `wchp`.
    pub fn four_letters(&self, word: &str) -> io::Result<String> {
        self.ask(self.address(), word)
    }

    /// A value from ZooKeeper's `mntr` or etcd's `/metrics`. See [`metric_where`](Self::metric_where).
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        self.metric_where(name, "")
    }

    /// The sum of the series of metric `name` whose labels contain `label`, such as
    /// `grpc_method="Range"`.
    #[track_caller]
    pub fn metric_where(&self, name: &str, label: &str) -> f64 {
        let text = wait_for("the server's metrics", || self.metrics().ok());
        metric_sum(&text, name, label).unwrap_or_else(|| panic!("no metric {name} {label}"))
    }

    /// Like [`metric`](Self::metric), but `None` if the server does not give it now.
    pub fn try_metric(&self, name: &str) -> Option<f64> {
        metric_sum(&self.metrics().ok()?, name, "")
    }

    /// The text of all metrics.
    pub fn metrics(&self) -> io::Result<String> {
        match self.service {
            Service::ZooKeeper => self.four_letters("mntr"),
            Service::Etcd => self.http_get("/metrics"),
            Service::Postgres => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory().join("log")).unwrap_or_default()).into()
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn signal(&self, signal: Signal) {
        let process = self.process();
        let child = process.as_ref().expect("it was killed");
        super::signal(child, signal);
        if self.service == Service::Postgres {
            super::process::signal_children(child.id(), signal);
        }
    }

    fn http_get(&self, path: &str) -> io::Result<String> {
        self.ask(self.ports.side.address(), &format!("GET {path} HTTP/1.0\r\n\r\n"))
    }

    fn ask(&self, address: SocketAddr, request: &str) -> io::Result<String> {
        const PATIENCE: Duration = Duration::from_secs(5);
        if self.frozen.load(Ordering::SeqCst) {
            return Err(io::Error::other("the server is frozen"));
        }
        let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request.as_bytes())?;
        let (mut stream, mut answer) = (BufReader::new(stream), String::new());
        stream.read_line(&mut answer)?;
        // A ZooKeeper that is still starting says so, and then fails to close the connection.
        if !answer.contains("not currently serving") {
            stream.read_to_string(&mut answer)?;
        }
        Ok(answer)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("/health error")).collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- the log of {:?} at {} ends:\n{tail}", self.service, self.address());
        }
    }
}

/// Like [`Member::metric_where`], on the text of [`Member::metrics`].
pub fn metric_sum(metrics: &str, name: &str, label: &str) -> Option<f64> {
    let value = |line: &str| {
        let (labels, value) = line.strip_prefix(name)?.rsplit_once([' ', '\t'])?;
        let wanted = (labels.is_empty() || labels.starts_with('{')) && labels.contains(label);
        value.parse::<f64>().ok().filter(|_| wanted)
    };
    metrics.lines().filter_map(value).reduce(|a, b| a + b)
}
