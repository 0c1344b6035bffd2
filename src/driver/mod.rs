//! What every service needs, written once.

// Much of it is unused when a service's feature is off.
#![cfg_attr(not(all(feature = "zookeeper", feature = "etcd", feature = "postgres")), allow(dead_code))]

pub(crate) mod address;
pub(crate) mod connection;
mod credentials;
pub(crate) mod dialer;
pub(crate) mod input_file;
mod pace;
pub(crate) mod secret;
pub(crate) mod service;
pub(crate) mod session;
#[cfg(any(feature = "etcd", feature = "postgres", feature = "zookeeper"))]
pub(crate) mod socket;
pub(crate) mod stray;
pub(crate) mod tickets;
#[cfg(any(feature = "etcd", feature = "postgres", feature = "zookeeper"))]
pub(crate) mod tls;
#[cfg(any(feature = "etcd", feature = "postgres", feature = "zookeeper"))]
pub(crate) mod trust;
pub(crate) mod upkeep;
