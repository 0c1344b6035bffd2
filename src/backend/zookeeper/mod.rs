//! The back end for `zk://`: a lock is a container node, and its tickets are ephemeral sequential children.
//!
//! A ticket's name holds a unique id, so a delete can reach no other ticket and a lost create can be found
//! again. Its creation zxid is the fence.

mod connection;
mod dial;
mod heartbeat;
mod join;
mod naming;
mod orphan;
mod probe;
mod session;
mod strays;
mod ticket;
mod timeout;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use zookeeper_client as zk;

use self::connection::Connection;
use self::dial::Dialer;
use self::session::ZooKeeperSession;
use super::{Backend, Session};
use crate::address::{Acl, Cluster, Dialect, Service};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::name::Name;

static CREATOR_READ: [zk::Acl; 2] = [
    zk::Acl::new_const(zk::Permission::ALL, "auth", ""),
    zk::Acl::new_const(zk::Permission::READ, "world", "anyone"),
];

pub(super) fn backend(cluster: Cluster, host: Arc<dyn Host>) -> Result<Arc<dyn Backend>> {
    let Service::ZooKeeper { dialect, auth, acl } = cluster.service else {
        return Err(Error::invalid(format!("{cluster} is not a ZooKeeper address")));
    };
    check_process()?;
    let (address, root) = (cluster.to_string(), cluster.root.clone());
    let site = Arc::new(Site { address, root, dialect, acl, warned: AtomicBool::new(false) });
    Ok(Arc::new(ZooKeeper { site, dialer: Arc::new(Dialer::new(cluster, auth)?), host }))
}

/// The client library polls its sockets on a thread that it starts once. A forked child lacks the thread
/// and shares the poller, so its connections would hang and their events would go to the parent.
fn check_process() -> Result<()> {
    static FIRST_USER: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    match FIRST_USER.compare_exchange(0, pid, Ordering::Relaxed, Ordering::Relaxed) {
        Err(first) if first != pid => Err(Error::new(
            ErrorKind::Closed,
            "a forked child cannot reach ZooKeeper once its parent has; fork before connecting, or exec",
        )),
        _ => Ok(()),
    }
}

struct ZooKeeper {
    site: Arc<Site>,
    dialer: Arc<Dialer>,
    host: Arc<dyn Host>,
}

#[async_trait]
impl Backend for ZooKeeper {
    fn address(&self) -> &str {
        &self.site.address
    }

    async fn open(&self, ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>> {
        let (client, since) = self.dialer.dial(&*self.host, ttl, patience).await?;
        let connection =
            Connection::start(client, since, self.dialer.clone(), self.site.clone(), self.host.clone());
        Ok(Arc::new(ZooKeeperSession(connection)))
    }
}

/// Where a client's nodes go, and what they look like.
struct Site {
    address: String,
    root: String,
    dialect: Dialect,
    acl: Acl,
    /// Whether the user has been told of a client that cannot see our tickets.
    warned: AtomicBool,
}

impl Site {
    fn lock_path(&self, name: &Name) -> String {
        format!("{}/{name}", self.root)
    }

    fn child_path(&self, name: &Name, child: &str) -> String {
        format!("{}/{name}/{child}", self.root)
    }

    fn options(&self, mode: zk::CreateMode) -> zk::CreateOptions<'static> {
        mode.with_acls(match self.acl {
            Acl::Open => zk::Acls::anyone_all(),
            Acl::Creator => zk::Acls::creator_all(),
            Acl::CreatorRead => zk::Acls::new(&CREATOR_READ),
        })
    }

    /// The error for a request to `verb` the node at `path` that the server turned down.
    fn refused(&self, verb: &str, path: &str, error: &zk::Error) -> Error {
        let (kind, why) = match error {
            zk::Error::NoAuth => {
                (ErrorKind::Denied, "an ACL forbids it; check the user, the password and the ACLs".into())
            }
            zk::Error::InvalidAcl => (
                ErrorKind::Denied,
                "the server knows no identity of ours to put in the ACL; check that it takes this login"
                    .into(),
            ),
            zk::Error::NoChildrenForEphemerals => {
                (ErrorKind::Io, "a node above it is ephemeral; use another name or root".into())
            }
            zk::Error::QuotaExceeded => (ErrorKind::Io, "a quota is used up; raise it on the server".into()),
            other => (ErrorKind::Io, format!("{other}; see the server's log")),
        };
        Error::new(kind, format!("cannot {verb} {path:?} on {}: {why}", self.address))
    }
}
