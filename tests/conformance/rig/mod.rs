//! What a case runs on: an address of its own, and clients that live until it has been checked.

mod helper;
mod outside;

use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use fairlock::{Client, ClientBuilder};
use futures_util::future::join_all;
use tempfile::TempDir;

pub use self::helper::{Helper, Role, hear, say};
pub use crate::expect::{Section, answered, eventually, fails, ok, pause, soon, waits};
use crate::support::{self, Cluster, Member, Proxy, Service};

/// For a client whose session a case lets expire.
pub const SHORT_TTL: Duration = Duration::from_secs(4);
/// For every other client: no case waits this long, so expiry cannot tidy up after a fault.
const LONG_TTL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Memory,
    Local,
    #[cfg_attr(not(feature = "zookeeper"), allow(dead_code))]
    ZooKeeper,
    #[cfg_attr(not(feature = "etcd"), allow(dead_code))]
    Etcd,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Postgres,
}

pub struct Rig {
    pub backend: Backend,
    test: &'static str,
    root: String,
    directory: TempDir,
    clients: Mutex<Vec<Client>>,
    proxies: Mutex<Vec<Arc<Proxy>>>,
    observer: OnceLock<Client>,
    /// PostgreSQL counts no messages, so where a case does, its clients go through this.
    meter: OnceLock<Proxy>,
    has_schema: Once,
    own_server: OnceLock<Cluster>,
}

pub fn run(backend: Backend, test: &'static str, case: impl AsyncFn(&Rig)) {
    prepare_process();
    helper::play_role_if_asked();
    let (clients, proxies, observer, meter, own_server) = Default::default();
    let (root, directory) = (support::unique_root(), support::scratch_dir());
    let rig = Rig {
        backend,
        test,
        root,
        directory,
        clients,
        proxies,
        observer,
        meter,
        has_schema: Once::new(),
        own_server,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.unwrap().block_on(async {
        tokio::time::timeout(3 * support::LIMIT, case(&rig)).await.expect("the case hangs");
        rig.proxies.lock().unwrap().iter().for_each(|proxy| {
            proxy.disarm();
            proxy.heal();
        });
        eventually("no ticket to be left", async || ok(rig.observer().names()).await.is_empty()).await;
        let clients = std::mem::take(&mut *rig.clients.lock().unwrap());
        join_all(clients.iter().map(Client::close)).await;
    });
}

/// For a heavy case: all clients of a process share one thread, and it would hold up the other cases'.
pub fn run_alone(backend: Backend, test: &'static str, case: impl AsyncFn(&Rig)) {
    support::alone(|| run(backend, test, case));
}

/// The settings of the suite's clients. They connect on first use.
pub fn builder(url: &str) -> ClientBuilder {
    Client::builder(url).ttl(LONG_TTL).connect_timeout(support::LIMIT / 2)
}

impl Rig {
    pub fn service(&self) -> Option<Service> {
        match self.backend {
            Backend::Memory | Backend::Local => None,
            Backend::ZooKeeper => Some(Service::ZooKeeper),
            Backend::Etcd => Some(Service::Etcd),
            Backend::Postgres => Some(Service::Postgres),
        }
    }

    /// Whether clients reach the server through its own proxy. The last part of the test's name says so.
    pub fn has_gateway(&self) -> bool {
        self.test.ends_with("::grpc_proxy") || self.test.ends_with("::pgbouncer")
    }

    /// Gives the case a server to harm or to measure, if its back end has one. Call it first.
    pub fn own_server(&self) -> Option<&Member> {
        Some(self.use_server(Cluster::builder(self.service()?)))
    }

    /// Like [`own_server`](Self::own_server), with other settings.
    pub fn use_server(&self, settings: support::Builder) -> &Member {
        self.own_server.get_or_init(|| settings.gateway(self.has_gateway()).start()).member(0)
    }

    pub fn cluster(&self) -> &Cluster {
        self.own_server
            .get()
            .unwrap_or_else(|| Cluster::shared_with(self.service().expect("a service"), self.has_gateway()))
    }

    pub fn url(&self) -> String {
        match self.backend {
            Backend::Memory => format!("mem:/{}", self.root),
            Backend::Local => self.directory.path().display().to_string(),
            Backend::ZooKeeper | Backend::Etcd => self.cluster().url(&self.root),
            Backend::Postgres => {
                self.make_schema();
                let Some(meter) = self.meter.get() else { return self.cluster().url(&self.root) };
                // Behind a pooler, only waiters that listen cost nothing while they wait.
                format!(
                    "{}&listen=postgres://{}",
                    meter.url(&self.root),
                    self.cluster().member(0).direct_address()
                )
            }
        }
    }

    /// Gives the case a server whose messages are counted. Call it first.
    pub fn measured_server(&self) {
        match self.backend {
            Backend::Postgres => drop(self.meter.set(self.cluster().member(0).proxy())),
            _ => drop(self.own_server()),
        }
    }

    pub fn meter(&self) -> &Proxy {
        self.meter.get().expect("a measured server")
    }

    /// The schema that a first client makes would not grant [`LONG_TTL`].
    fn make_schema(&self) {
        #[cfg(feature = "postgres")]
        self.has_schema.call_once(|| {
            let schema = fairlock::postgres::schema(&self.cluster().url(&self.root)).unwrap();
            self.sql(&format!("{schema} UPDATE store SET longest_ttl = '10 min'"));
        });
    }

    /// A new client, and so a new session.
    pub fn client(&self) -> Client {
        self.keep(builder(&self.url()))
    }

    /// A mutex on a new client.
    pub fn mutex(&self, name: &str) -> fairlock::Mutex {
        self.client().mutex(name).unwrap()
    }

    /// A proxy to the server, and the settings of a client that goes through it.
    pub fn proxy(&self) -> (Arc<Proxy>, ClientBuilder) {
        let proxy = Arc::new(self.cluster().member(0).proxy());
        self.proxies.lock().unwrap().push(proxy.clone());
        if self.backend == Backend::Postgres {
            self.make_schema();
        }
        let builder = builder(&proxy.url(&self.root));
        (proxy, builder)
    }

    /// Makes the client, and keeps it alive to the end.
    pub fn keep(&self, builder: ClientBuilder) -> Client {
        let client = builder.build().unwrap();
        self.clients.lock().unwrap().push(client.clone());
        client
    }

    /// A client that takes no tickets and meets no network fault.
    pub fn observer(&self) -> &Client {
        self.observer.get_or_init(|| self.client())
    }

    /// The ids of a lock's tickets, in order.
    pub async fn ids(&self, name: &str) -> Vec<String> {
        ok(self.observer().queue(name)).await.iter().map(|ticket| ticket.id().to_owned()).collect()
    }

    /// Waits until a lock has exactly `length` tickets.
    #[track_caller]
    pub fn queue_reaches(&self, name: &str, length: usize) -> impl Future<Output = ()> {
        eventually("the queue to reach its length", async move || self.ids(name).await.len() == length)
    }
}

fn prepare_process() {
    support::log::keep_warnings();
    // A local ticket takes descriptors, and some cases queue a thousand.
    support::raise_descriptor_limit();
}
