//! What scenarios share: the servers, and drivers that stay alive so that a JVM warms up once.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::Runtime;
use zookeeper_client::{Acls, CreateMode};

use crate::contest::{Contestant, Lane};
use crate::driver::{Driver, Program};
use crate::options::Options;
use crate::support::{Cluster, Service, scratch_dir, unique_root};

/// Every contestant's session timeout: the default of Curator and of etcd's Go sessions.
pub const TTL: Duration = Duration::from_secs(60);

/// Where locks live.
#[derive(Clone, Copy)]
pub enum Site<'a> {
    Directory,
    Server(&'a Cluster),
}

/// One lock.
#[derive(Clone)]
pub struct Lock<'a> {
    pub site: Site<'a>,
    /// The node, key prefix or file that is the lock: its root, a slash and [`Lock::NAME`].
    pub path: String,
}

impl Lock<'_> {
    pub const NAME: &'static str = "x";

    pub fn root(&self) -> &str {
        root_of(&self.path)
    }

    /// fairlock's address for the root.
    pub fn url(&self) -> String {
        match self.site {
            Site::Directory => self.root().into(),
            Site::Server(cluster) => cluster.url(self.root()),
        }
    }
}

pub fn root_of(path: &str) -> &str {
    path.rsplit_once('/').expect("a lock's path is absolute").0
}

pub struct Stage {
    pub options: Options,
    pub runtime: Runtime,
    idle: RefCell<Vec<Driver>>,
    zookeeper: OnceCell<Cluster>,
    warm: Cell<bool>,
    etcd: OnceCell<Cluster>,
    directory: TempDir,
}

impl Stage {
    pub fn new(options: Options) -> Stage {
        let runtime = Runtime::new().expect("start a runtime");
        let (idle, zookeeper, warm, etcd) = Default::default();
        Stage { options, runtime, idle, zookeeper, warm, etcd, directory: scratch_dir() }
    }

    /// The ZooKeeper server, started and warmed on first use.
    pub fn zookeeper(&self) -> Site<'_> {
        let site = Site::Server(self.zookeeper.get_or_init(|| {
            let builder = Cluster::builder(Service::ZooKeeper).tick(Duration::from_secs(2));
            builder.fsync(true).quick_jvm(false).start()
        }));
        if !self.warm.replace(true) && !self.options.quick {
            for program in
                [Program::Curator, Program::Fairlock].into_iter().filter(|&it| self.options.wants(it))
            {
                eprintln!("warming up with {}", program.label());
                let mut lane = Lane::open(self, Contestant::new(program, self.lock(site), 16, 16));
                // A JVM compiles in waves, as more of its code reaches each threshold.
                lane.run(self.options.warm_up / 2);
                lane.warm_up();
                lane.close();
            }
        }
        site
    }

    pub fn etcd(&self) -> Site<'_> {
        Site::Server(self.etcd.get_or_init(new_etcd))
    }

    /// Each back end, by name.
    pub fn sites(&self) -> [(&'static str, Site<'_>); 3] {
        [("local", Site::Directory), ("ZooKeeper", self.zookeeper()), ("etcd", self.etcd())]
    }

    /// A lock that has never been used.
    pub fn lock<'a>(&self, site: Site<'a>) -> Lock<'a> {
        let mut root = unique_root();
        if let Site::Directory = site {
            root = format!("{}{root}", self.directory.path().display());
            std::fs::create_dir(&root).expect("create a directory for locks");
        }
        let path = format!("{root}/{}", Lock::NAME);
        if let Site::Server(cluster) = site
            && cluster.service() == Service::ZooKeeper
        {
            // The same kind of parent for everyone, and one that keeps counting when it is empty.
            self.runtime.block_on(async {
                let client = zookeeper_client::Client::connect(&cluster.endpoints()).await.expect("connect");
                let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
                client.mkdir(&path, &options).await.expect("create the lock's node");
            });
        }
        Lock { site, path }
    }

    pub fn hire(&self, program: Program) -> Driver {
        let mut idle = self.idle.borrow_mut();
        match idle.iter().position(|driver| driver.program == program) {
            Some(index) => idle.swap_remove(index),
            None => Driver::start(program),
        }
    }

    /// Takes back a driver that has closed its sessions.
    pub fn dismiss(&self, driver: Driver) {
        if matches!(driver.program, Program::Curator | Program::GoMutex | Program::EtcdWrites) {
            self.idle.borrow_mut().push(driver);
        }
    }
}

pub fn new_etcd() -> Cluster {
    Cluster::builder(Service::Etcd).fsync(true).start()
}

pub fn new_postgres() -> Cluster {
    Cluster::builder(Service::Postgres).fsync(true).start()
}
