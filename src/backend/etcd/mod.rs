//! The etcd back end. A session is a lease, a ticket is a key on it, and the key's create revision is both
//! the ticket's place in the queue and its fence.

mod connection;
mod dial;
mod fault;
mod gather;
mod heartbeat;
mod join;
mod keys;
pub(super) mod options;
mod orphan;
mod proto;
mod session;
mod store;
mod subject;
mod table;
mod tail;
mod ticket;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use self::connection::Connection;
use self::fault::{Fault, nonsense};
use self::keys::Layout;
use self::options::Options;
use self::proto::{Grant, LeaseReply};
use self::session::EtcdSession;
use self::store::Store;
use crate::driver::address::Cluster;
use crate::model::error::Result;
use crate::runtime::{Moment, Runtime};
use crate::store::lease::Lease;
use crate::store::{Backend, Session};

pub(super) fn backend(
    cluster: Cluster,
    options: Options,
    runtime: Arc<dyn Runtime>,
) -> Result<Arc<dyn Backend>> {
    let layout = Layout { prefix: options.prefix };
    let tls = cluster.tls.as_ref().map(dial::tls_connector).transpose()?;
    Ok(Arc::new(Etcd {
        address: cluster.to_string(),
        settings: Arc::new(Settings { cluster, layout, tls, runtime }),
    }))
}

struct Etcd {
    address: String,
    settings: Arc<Settings>,
}

struct Settings {
    cluster: Cluster,
    layout: Layout,
    tls: Option<TlsConnector>,
    runtime: Arc<dyn Runtime>,
}

impl Etcd {
    /// A lease, and a time no later than its start. One whose reply was lost holds nothing, and expires.
    async fn grant(&self, connection: &Connection, ttl: Duration) -> Result<(LeaseReply, Moment)> {
        let grant = Grant { seconds: ttl.as_secs_f64().ceil() as i64 };
        loop {
            let wire = connection.wire().await?;
            let since = self.settings.runtime.now();
            match connection.probe(&wire, &grant).await {
                Ok(reply) if reply.id != 0 && reply.seconds > 0 => return Ok((reply, since)),
                Ok(_) => return Err(nonsense(&self.settings.cluster)),
                Err(Fault::Unsure(_)) => {}
                Err(fault) => return Err(connection.explain(fault)),
            }
        }
    }
}

#[async_trait]
impl Backend for Etcd {
    fn address(&self) -> &str {
        &self.address
    }

    async fn open(&self, ttl: Duration, patience: Duration) -> Result<Arc<dyn Session>> {
        let connection = Connection::new(self.settings.clone(), ttl);
        let granted = timeout(patience, self.grant(&connection, ttl)).await;
        let (reply, since) = granted.map_err(|_| connection.unreachable())??;
        connection.note_health();
        let ttl = Duration::from_secs(reply.seconds.cast_unsigned());
        let lease = Lease::timed(self.settings.runtime.clone(), ttl, since);
        let store = Store::new(self.settings.clone(), connection, lease, reply.id);
        Ok(Arc::new(EtcdSession::start(store, ttl, reply.header.term)))
    }
}
