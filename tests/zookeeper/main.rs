//! What only ZooKeeper has, on real servers: its nodes, its logins, its limits and its other clients.

#![cfg(feature = "zookeeper")]

#[allow(dead_code)]
#[path = "../conformance/rig/expect.rs"]
mod expect;
#[path = "../support/mod.rs"]
mod support;

mod peer;
mod site;

mod batches;
mod connecting;
mod counter;
mod mocks;
mod nodes;
mod requests;
mod security;
mod sharing;
mod timeouts;
