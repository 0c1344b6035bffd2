//! etcd beneath the driver: starting, resuming, keeping and ending a session, one attempt at a time.
//!
//! A keep-alive bypasses Raft, so a leader that has been deposed without knowing it still answers. It counts
//! only when a linearizable read then shows that its term has not ended. Any later leader starts the lease's
//! time afresh.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio_rustls::TlsConnector;

use super::dial;
use super::fault::{Failure, nonsense};
use super::keys::Layout;
use super::options::Options;
use super::proto::{Grant, KeepAlive, Range, Revoke, TimeToLive};
use super::wire::{Account, Wire};
use crate::driver::address::Cluster;
use crate::driver::service::{Begun, Fault, Service, Way};
use crate::driver::session::Driver;
use crate::model::error::Result;
use crate::runtime::Moment;

/// The lease of a session on a cluster that is out of space. It can read and delete, and makes no ticket.
pub(super) const NO_LEASE: i64 = 0;
/// A keep-alive that takes longer is checked against the time that the lease has left.
const PROMPT: Duration = Duration::from_millis(500);

pub(super) struct Etcd {
    address: String,
    pub(super) account: Arc<Account>,
}

pub(super) struct State {
    pub(super) lease_id: i64,
    pub(super) barrier: Bytes,
    /// The cluster's revision at the last heartbeat.
    pub(super) revision: AtomicI64,
    /// Whether the last keep-alive may still be under way.
    is_unanswered: AtomicBool,
}

impl Etcd {
    pub(super) fn new(cluster: Cluster, Options { prefix }: Options) -> Self {
        let address = cluster.to_string();
        Self {
            address,
            account: Arc::new(Account { cluster, layout: Layout { prefix }, token: None.into() }),
        }
    }

    async fn connect(&self, way: &Way<Option<TlsConnector>>) -> Result<Wire, Fault> {
        let channel =
            dial::dial(&self.account.cluster.endpoints[way.member], way.turn, way.credentials.as_ref());
        Ok(Wire::new(channel.await?, self.account.clone()))
    }

    async fn grant(&self, way: Way<Option<TlsConnector>>, ttl: Duration) -> Result<Begun<Self>, Fault> {
        let (wire, cluster) = (self.connect(&way).await?, &self.account.cluster);
        let (lease_id, ttl, term) =
            match wire.try_send(&Grant { seconds: ttl.as_secs_f64().ceil() as i64 }).await {
                Ok(lease) if lease.id != NO_LEASE && lease.seconds > 0 => {
                    (lease.id, Duration::from_secs(lease.seconds.cast_unsigned()), lease.header.term)
                }
                Ok(_) => return Err(nonsense(cluster).into()),
                Err(Failure::NoSpace) => (NO_LEASE, ttl, 0),
                Err(failure) => return Err(failure.into_fault(cluster)),
            };
        wire.term.store(term, Relaxed);
        let barrier = self.account.layout.barrier(lease_id);
        Ok(Begun {
            state: State { lease_id, barrier, revision: 0.into(), is_unanswered: false.into() },
            wire,
            ttl,
        })
    }

    /// Returns a time from which the lease runs, and the term of the leader that says so.
    ///
    /// etcd's proxy may answer with the reply to an earlier keep-alive, and calls a lease expired when it has had
    /// no reply for a while. The time that the lease has left, which etcd rounds down, shows both.
    async fn keep_alive(driver: &Driver<Self>, wire: &Wire) -> Result<(Moment, u64), Fault> {
        let (id, now) = (driver.state.lease_id, || driver.runtime.now());
        let (mut since, follows_another) = (now(), driver.state.is_unanswered.swap(true, Relaxed));
        let kept = wire.send(&KeepAlive { id }).await?;
        if follows_another || kept.seconds <= 0 || now() - since > PROMPT {
            let (asked, left) = (now(), wire.send(&TimeToLive { id }).await?.seconds);
            let left = Duration::from_secs(u64::try_from(left).map_err(|_| Fault::Expired)?);
            since = since.min(Moment((asked + left).0.saturating_sub(driver.ttl)));
        }
        if kept.seconds <= 0 {
            return Err(Fault::Unknown("it did not renew the lease".into()));
        }
        driver.state.is_unanswered.store(false, Relaxed);
        Ok((since, kept.header.term))
    }

    /// Asks a quorum for the leader's term.
    async fn read_term(driver: &Driver<Self>, wire: &Wire) -> Result<u64, Fault> {
        let header = wire.send(&Range::key(&driver.state.barrier)).await?.header;
        driver.state.revision.store(header.revision, Relaxed);
        Ok(header.term)
    }
}

#[async_trait]
impl Service for Etcd {
    type Credentials = Option<TlsConnector>;
    type Wire = Wire;
    type State = State;

    fn address(&self) -> &str {
        &self.address
    }

    fn members(&self) -> Vec<String> {
        self.account.cluster.members()
    }

    fn reads_files(&self) -> bool {
        self.account.cluster.tls.is_some()
    }

    fn credentials(&self) -> Result<Self::Credentials> {
        self.account.cluster.tls.as_ref().map(dial::tls_connector).transpose()
    }

    /// A lease whose reply was lost holds nothing, and expires.
    async fn begin(&self, way: Way<Self::Credentials>, ttl: Duration) -> Result<Begun<Self>, Fault> {
        let scheme =
            if way.credentials.is_some() { "etcd:// if it has no TLS" } else { "etcds:// if it has TLS" };
        self.grant(way, ttl).await.map_err(|fault| match fault {
            Fault::Unknown(cause) => {
                Fault::Unknown(format!("{cause}; check that etcd runs there, and write {scheme}"))
            }
            fault => fault,
        })
    }

    async fn resume(driver: &Driver<Self>, way: Way<Self::Credentials>) -> Result<Wire, Fault> {
        let wire = driver.service.connect(&way).await?;
        wire.term.store(Self::read_term(driver, &wire).await?, Relaxed);
        Ok(wire)
    }

    async fn beat(driver: &Driver<Self>, wire: &Wire) -> Result<(), Fault> {
        let (since, kept_in) = match driver.state.lease_id {
            NO_LEASE => (driver.runtime.now(), wire.term.load(Relaxed)),
            _ => Self::keep_alive(driver, wire).await?,
        };
        let term = Self::read_term(driver, wire).await?;
        if term == kept_in {
            driver.lease.renew(since);
        }
        // A write that went to the old leader is lost, and etcd takes seconds to say so.
        let is_same = term == kept_in && term == wire.term.load(Relaxed);
        if is_same { Ok(()) } else { Err(Fault::Passing("the leader has changed".into())) }
    }

    async fn end(driver: &Driver<Self>, wire: &Wire) -> Result<(), Fault> {
        match driver.state.lease_id {
            NO_LEASE => Ok(()),
            id => wire.send(&Revoke { id }).await,
        }
    }
}
