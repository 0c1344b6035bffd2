//! Real three-member clusters under faults.
//!
//! Contenders are processes that use the public API and record what they see. A test injects faults, and
//! the checker then reads the whole history. `docs/internals/testing.md` has the method and the commands.

#![cfg(all(target_os = "linux", feature = "zookeeper", feature = "etcd"))]

mod check;
mod contender;
mod cut_off;
mod doctored;
mod history;
mod holds;
#[cfg(feature = "postgres")]
mod postgres;
mod rolling;
mod seeded;
mod stage;
mod summary;
