//! The back end for `zk://`: a lock is a container node, and its tickets are ephemeral sequential children.
//!
//! A ticket's name holds a unique id, so a delete can reach no other ticket and a lost create can be found
//! again. Its creation zxid is the fence.

mod ahead;
mod batch;
mod connection;
mod dial;
mod heartbeat;
mod join;
mod naming;
pub(super) mod options;
mod orphan;
mod probe;
mod session;
mod strays;
mod ticket;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;

use self::connection::Connection;
use self::dial::Dialer;
use self::options::{Acl, Dialect, Options};
use self::session::ZooKeeperSession;
use self::wire::Code;
use crate::driver::address::Cluster;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::runtime::Runtime;
use crate::store::{Backend, Session};

pub(super) fn backend(
    cluster: Cluster,
    options: Options,
    runtime: Arc<dyn Runtime>,
) -> Result<Arc<dyn Backend>> {
    let Options { dialect, auth, acl } = options;
    let (address, root) = (cluster.to_string(), cluster.root.clone());
    let site = Arc::new(Site { address, root, dialect, acl, warned: AtomicBool::new(false) });
    Ok(Arc::new(ZooKeeper { site, dialer: Dialer::new(cluster, auth)?, runtime }))
}

struct ZooKeeper {
    site: Arc<Site>,
    dialer: Dialer,
    runtime: Arc<dyn Runtime>,
}

#[async_trait]
impl Backend for ZooKeeper {
    fn address(&self) -> &str {
        &self.site.address
    }

    async fn open(&self, ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>> {
        let dialled = self.dialer.dial(&*self.runtime, ttl, patience).await?;
        let connection = Connection::start(dialled, self.site.clone(), self.runtime.clone());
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

    /// The error for a request to `verb` the node at `path` that the server turned down.
    fn refused(&self, verb: &str, path: &str, code: Code) -> Error {
        let (kind, why) = match code {
            Code::NO_AUTH => {
                (ErrorKind::Denied, "an ACL forbids it; check the user, the password and the ACLs".into())
            }
            Code::INVALID_ACL => (
                ErrorKind::Denied,
                "the server knows no identity of ours to put in the ACL; check that it takes this login"
                    .into(),
            ),
            Code::EPHEMERAL_PARENT => {
                (ErrorKind::Io, "a node above it is ephemeral; use another name or root".into())
            }
            Code::QUOTA_EXCEEDED => (ErrorKind::Io, "a quota is used up; raise it on the server".into()),
            Code(other) => (ErrorKind::Io, format!("ZooKeeper's error {other}; see the server's log")),
        };
        Error::new(kind, format!("cannot {verb} {path:?} on {}: {why}", self.address))
    }
}
