//! What only ZooKeeper has, on real servers: its nodes, its logins, its limits and its other clients.

#![cfg(feature = "zookeeper")]

mod peer;
pub mod site;

mod batches;
mod connecting;
mod counter;
mod mocks;
mod nodes;
mod requests;
mod security;
mod sharing;
mod timeouts;
