//! Fair locks for processes and machines.
//!
//! Contenders take a numbered ticket, wait only on the ticket ahead, and are served in order of arrival.
//! One algorithm runs on a local directory with no server, on ZooKeeper and on etcd.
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
//! | Share out `n` things, such as GPUs | [`Semaphore`] |
//! | Take several locks without deadlock | [`Client::lock_all`] |
//! | Choose and follow a leader | [`Election`] |
//! | Set a timeout, label, lease or readiness check | [`Acquire`] |
//! | Refuse the writes of a holder that was paused | [`Guard::fence`] and [`FenceGate`] |
//! | See and manage queues | [`Client::queue`], [`Client::revoke`] |
//!
//! Sessions run on one background thread that the library owns; while it is idle, an acquire or a release takes
//! its first few steps on the caller's. Any executor can await a lock, and [`blocking`] needs none. Events go to
//! `tracing`: a subscriber that blocks holds up heartbeats and [`Guard::lost`], though [`Guard::is_lost`] stays
//! right.
//!
//! # Addresses
//!
//! | Address | Locks live in |
//! |---|---|
//! | [`Client::local`] | `/var/tmp/fairlock-UID` |
//! | `/dir`, `./dir`, `file:///dir` | that directory, shared by all who can write it |
//! | `zk://h1,h2:2181/root`, `zks://` | ZooKeeper, plain or over TLS (feature `zookeeper`) |
//! | `etcd://h1,h2:2379/root`, `etcds://` | etcd, plain or over TLS (feature `etcd`) |
//! | `mem://name` | this process, for your own tests |
//!
//! # After `fork`
//!
//! In a forked child, inherited handles fail as [`ErrorKind::Closed`] and inherited guards count as lost.
//! Dropping them does nothing to the parent's locks, and the child does not keep those alive. A child
//! can connect a client of its own.

mod api;
mod backend;
mod driver;
mod model;
mod queue;
mod runtime;
#[cfg(test)]
mod simulation;
mod store;

pub use api::blocking;
pub use api::builder::ClientBuilder;
pub use api::client::Client;
pub use api::fence::{Admission, FenceGate};
pub use api::info::TicketInfo;
pub use api::locks::{
    Acquire, Election, Guard, Guards, Leadership, Mutex, Observer, ReentrantMutex, RwLock, Semaphore, Ticket,
};
pub use model::error::{Error, ErrorKind, Result};
pub use model::ticket::Mode;
