//! What a lock is made of: names, tickets, their data, the rule and errors. Nothing here does I/O.

pub(crate) mod data;
pub(crate) mod error;
pub(crate) mod name;
pub(crate) mod pool;
pub(crate) mod record;
pub(crate) mod rule;
#[cfg(test)]
pub(crate) mod seeded;
pub(crate) mod ticket;
