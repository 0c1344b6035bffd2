//! Runs inside a hold. Each registers with the supervisor that owns the ticket, which queues them among themselves.

pub mod chain;
pub mod enter;
pub mod entries;
pub mod host;
pub mod listed;
pub mod protocol;
pub mod runs;
pub mod token;
mod turns;
