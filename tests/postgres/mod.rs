//! What is PostgreSQL's alone: logins, the schema, fenced transactions, poolers, restarts and failovers.

#![cfg(all(feature = "cli", feature = "postgres"))]

mod addresses;
mod certificates;
mod failover;
mod fencing;
mod logins;
mod psql;
mod restarts;
mod schema;
mod site;
mod waking;
