//! The fair flock: the command beside util-linux's, its order, and the library's `FileLock`.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod differential;
mod library;
mod order;
mod site;
