//! The last release beside today's binary: on one store they are one queue.
//!
//! `scripts/released.sh` builds it from the repository's history, unless `FAIRLOCK_TEST_RELEASED` names it.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod futures;
mod queues;
mod site;
mod stored;
