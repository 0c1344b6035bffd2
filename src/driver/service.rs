//! What a back end on a network supplies: single attempts, and its own proof of the lease.
//!
//! Nothing here retries, waits for a connection or picks a member. Any of these futures may be dropped at any
//! await, and the driver times them.

use std::time::Duration;

use async_trait::async_trait;

use super::connection::Connection;
use super::session::Driver;
use crate::model::error::{Error, Result};
use crate::runtime::Moment;

/// No reply may be longer. A listing of 100,000 tickets fits.
pub(crate) const LONGEST_REPLY: usize = 64 << 20;

/// How an attempt failed.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The member or the way to it is in trouble, and its connection is given up. A write may have been
    /// applied, or may be yet. The text names the cause.
    Unknown(String),
    /// Likewise, from a server that is there but full or electing, and so worth waiting for.
    Passing(String),
    /// Trying again will not mend it.
    Refused(Error),
    /// The service has ended the session.
    Expired,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// The way to one member, for one attempt to connect.
#[derive(Clone)]
pub(crate) struct Way<C> {
    /// An index into [`Service::members`].
    pub(crate) member: usize,
    /// Differs from one attempt to the next, for a host name that stands for several addresses.
    pub(crate) turn: usize,
    pub(crate) credentials: C,
    /// A time from before anything was sent.
    pub(crate) began: Moment,
}

/// A new session. Its lease runs from [`Way::began`].
pub(crate) struct Begun<S: Service> {
    pub(crate) state: S::State,
    pub(crate) wire: S::Wire,
    /// What the service granted.
    pub(crate) ttl: Duration,
}

#[async_trait]
pub(crate) trait Service: Sized + Send + Sync + 'static {
    /// Passwords and certificates, as read from their files.
    type Credentials: Clone + Send + Sync;
    /// An open connection to one member.
    type Wire: Send + Sync;
    /// What a session keeps from one connection to the next.
    type State: Send + Sync;

    /// How many of a session's tickets may be in the making at once. The rest can still be cancelled.
    const MOST_JOINS: usize = 64;

    /// The resolved address, without any password.
    fn address(&self) -> &str;

    /// Each member's name, for messages. There is at least one.
    fn members(&self) -> Vec<String>;

    /// Whether a session starts with any member, rather than with the first.
    fn spreads(&self) -> bool {
        false
    }

    /// Seeds the jitter.
    fn seed(&self) -> u64 {
        uuid::Uuid::new_v4().as_u64_pair().0
    }

    /// Whether [`credentials`](Self::credentials) reads files. If so, it is called again for every round of
    /// attempts, on a thread of its own.
    fn reads_files(&self) -> bool;

    fn credentials(&self) -> Result<Self::Credentials>;

    /// Connects and starts a session. Attempts on several members may overlap, and all but one are dropped.
    async fn begin(&self, way: Way<Self::Credentials>, ttl: Duration) -> Result<Begun<Self>, Fault>;

    /// Connects for a session that has begun, and may have ended. It succeeds only once the member has
    /// answered something. Attempts may overlap with each other and with a connection that is silent.
    async fn resume(driver: &Driver<Self>, way: Way<Self::Credentials>) -> Result<Self::Wire, Fault>;

    /// Runs for as long as `connection` is in use, to move its bytes. A refusal ends the session.
    async fn serve(_driver: &Driver<Self>, _connection: &Connection<Self>) -> Fault {
        std::future::pending().await
    }

    /// When the heartbeat after the one that began at `last` is due. At an eighth of the TTL, a holder has
    /// over half of it left to ride out an outage.
    fn next_beat(driver: &Driver<Self>, last: Moment) -> Moment {
        last + driver.ttl / 8
    }

    /// Keeps the session alive, and renews the driver's lease as far as the answers prove. It may be called
    /// early, to see whether the member works.
    async fn beat(driver: &Driver<Self>, wire: &Self::Wire) -> Result<(), Fault>;

    /// Ends the session on the service, with its tickets.
    async fn end(driver: &Driver<Self>, wire: &Self::Wire) -> Result<(), Fault>;
}
