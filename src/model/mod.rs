//! What a lock is made of: names, tickets, their data, the rule and errors. Nothing here does I/O.

pub(crate) mod data;
pub(crate) mod error;
pub(crate) mod hash;
pub(crate) mod keys;
pub(crate) mod listing;
pub(crate) mod name;
pub(crate) mod part;
pub(crate) mod pool;
pub(crate) mod record;
pub(crate) mod revocation;
pub(crate) mod rule;
#[cfg(test)]
pub(crate) mod seeded;
pub(crate) mod ticket;
