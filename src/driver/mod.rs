//! What every service needs, written once.

// The settings of a service are unused when its feature is off.
#![cfg_attr(not(all(feature = "zookeeper", feature = "etcd")), allow(dead_code))]

pub(crate) mod address;
pub(crate) mod input_file;
pub(crate) mod secret;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
pub(crate) mod socket;
pub(crate) mod stray;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
pub(crate) mod tls;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod trust;
