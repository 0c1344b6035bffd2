//! Fair locks for processes and machines.
//!
//! Contenders take a numbered ticket, wait only on the ticket ahead, and are served in order of arrival.
//! One algorithm runs on a local directory with no server, on PostgreSQL, on ZooKeeper and on etcd.
//!
//! ```
//! # async fn deploy(fence: u64) -> fairlock::Result<()> { Ok(()) }
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> fairlock::Result<()> {
//! let client = fairlock::Client::connect("mem://example").await?; // or "zk://a:2181,b:2181/locks"
//! let guard = client.mutex("deploy/api")?.lock().label("v42").await?;
//! tokio::select! {
//!     done = deploy(guard.fence()) => done?,
//!     why = guard.lost() => return Err(why),
//! }
//! guard.release().await?;
//! client.close().await
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Let one in at a time | [`Mutex`], or [`ReentrantMutex`] |
//! | Let in many readers or one writer | [`RwLock`] |
//! | Share out `n` things, such as GPUs | [`Semaphore`], or [`Pool`] for named ones |
//! | Learn how the last holder ended, or do a thing once | [`Acquire::record`], [`Acquire::once`] |
//! | Freeze a lock, or take a member out of a pool, with no process | [`Acquire::reserve`] |
//! | Take several locks without deadlock | [`Client::lock_all`] |
//! | Lock a file as flock(2) does, but in order of arrival | [`FileLock`] |
//! | Choose and follow a leader | [`Election`] |
//! | Set a timeout, label, lease or readiness check | [`Acquire`] |
//! | Refuse the writes of a holder that was paused | [`Guard::fence`] and [`FenceGate`] |
//! | See and manage queues | [`Client::queue`], [`Client::revoke`] |
//!
//! Any executor can await a lock, and [`blocking`] needs none. The services share one background thread, on which
//! nothing blocks. Each local directory has its own, and while that is idle a request runs on its caller's.
//!
//! # Watching a client
//!
//! [`Client::connection_state`] says whether the service answers. Events go to `tracing`, with the fields `name`,
//! `ticket`, `wait`, `hold` and `cause` where they apply: a loss is a warning, and each step of a ticket is a debug
//! event. Those of the background threads go to the global subscriber, by a thread of their own, so that a slow
//! one delays no heartbeat. [`testing`] lets your tests cut a client off.
//!
//! # Addresses
//!
//! | Address | Locks live in |
//! |---|---|
//! | [`Client::local`] | the address in `/etc/fairlock/url`, or else `/var/tmp/fairlock-UID` |
//! | `/dir`, `./dir`, `file:///dir`, [`Client::directory`] | that directory, shared by all who can write it |
//! | `postgres://user@h1,h2/database`, `postgresql://` | PostgreSQL, as libpq reads it (feature `postgres`) |
//! | `zk://h1,h2:2181/root`, `zks://` | ZooKeeper, plain or over TLS (feature `zookeeper`) |
//! | `etcd://h1,h2:2379/root`, `etcds://` | etcd, plain or over TLS (feature `etcd`) |
//! | `mem://name` | this process, for your own tests |
//!
//! Timeouts and leases run on the real clock, on `mem://` too: Tokio's paused clock does not move them.
//!
//! # After `fork`
//!
//! In a forked child, inherited handles fail as [`ErrorKind::Closed`] and inherited guards count as lost.
//! Dropping them does nothing to the parent's locks, and the child does not keep those alive. A child
//! can connect a client of its own.

#[cfg(doctest)]
#[doc = include_str!("../docs/how-to/rust.md")]
struct HowTo;

mod api;
mod backend;
mod driver;
mod model;
mod queue;
mod runtime;
#[cfg(test)]
mod simulation;
mod store;

pub use api::builder::ClientBuilder;
pub use api::client::Client;
pub use api::fence::{Admission, FenceGate};
pub use api::file_lock::{FileAcquire, FileGuard, FileLock};
pub use api::info::TicketInfo;
pub use api::locks::{
    Acquire, Election, Guard, Guards, Leadership, Mutex, Observer, Pool, ReentrantMutex, Reservation, RwLock,
    Semaphore, Ticket,
};
#[cfg(feature = "postgres")]
pub use api::postgres;
pub use api::{blocking, testing};
pub use model::error::{Error, ErrorKind, Result};
pub use model::record::{Outcome, RecordedHold};
pub use model::revocation::Revocation;
pub use model::ticket::Mode;
pub use queue::connection::ConnectionState;
pub use runtime::{flush_events, prepare_to_exit};
