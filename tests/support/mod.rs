//! Real servers and network faults for the tests and the benchmark, all on 127.0.0.1.
//!
//! It does not use the fairlock library. Every call is synchronous and panics on failure; servers
//! and proxies run on their own, so async tests can use them too.
//!
//! # Servers
//!
//! ```ignore
//! // One server for all tests, and a fresh root on it. Do it no harm.
//! let url = Cluster::shared(Service::ZooKeeper).url(&unique_root());
//!
//! // A cluster of one's own, to harm. It stops when dropped, and prints its logs after a panic.
//! let cluster = Cluster::builder(Service::Etcd).members(3).peer_proxies().start();
//! let leader = cluster.leader();
//! cluster.member(leader).kill();      // also restart, freeze, thaw
//! cluster.member(leader).restart();
//! cluster.wait_ready();
//! cluster.isolate(leader);            // from its peers, not from clients; undo with rejoin
//! cluster.member(0).metric("etcd_debugging_mvcc_watcher_total");   // or "zk_watch_count"
//! ```
//!
//! A PostgreSQL cluster is a primary and its standbys: see [`Member::sql`], [`Member::follow`] and [`Member::promote`].
//!
//! [`Builder`] takes extra configuration. Servers and their files go with the test process,
//! however it ends; [`spawn_bound`] and [`scratch_dir`] do the same for a test's own.
//!
//! # Faults
//!
//! ```ignore
//! let proxy = cluster.member(0).proxy();
//! let url = proxy.url(&root);
//! proxy.cut();        // close every connection
//! proxy.refuse();     // and refuse new ones, until heal
//! proxy.swallow();    // total silence with nothing closed, until heal
//! proxy.heal();
//! let fault = proxy.arm(Pick::nth(3), Action::LoseReply);
//! fault.wait();       // or fault.fired()
//! ```
//!
//! # The rest
//!
//! [`eventually`] and [`wait_for`] wait with a limit, [`Certificates`] makes PEM files, [`Port`]
//! reserves a port, [`servers`] finds the servers, and [`peers`] other clients. [`alone()`] gives a
//! test a process of its own, and [`log`] keeps the library's events.

// The tests and the benchmark use different parts.
#![allow(dead_code, unused_imports)]

mod alone;
#[cfg(target_os = "linux")]
mod certificates;
mod class_archive;
mod cluster;
mod gateway;
mod launch;
pub mod log;
mod member;
pub mod peers;
mod port;
mod postgres;
#[cfg_attr(unix, path = "process/unix.rs")]
#[cfg_attr(windows, path = "process/windows.rs")]
mod process;
mod proxy;
#[cfg(target_os = "linux")]
pub mod pty;
pub mod servers;
mod wait;

pub use alone::{alone, rerun, this_test};
#[cfg(target_os = "linux")]
pub use certificates::Certificates;
pub use cluster::{Cluster, Service, unique_root};
pub use launch::Builder;
pub use member::{Member, metric_sum};
pub use port::Port;
pub use process::*;
pub use proxy::{Action, Counters, Fault, Pick, Protocol, Proxy, opcode};
pub use wait::{LIMIT, TRIES, eventually, eventually_within, wait_for, wait_for_within};
