//! What is PostgreSQL's alone: logins, the schema, fenced transactions, poolers, restarts and failovers.

#![cfg(all(feature = "cli", feature = "postgres"))]

mod addresses;
mod certificates;
mod copies;
mod failover;
mod fencing;
mod logins;
mod mock;
mod neighbours;
mod polling;
mod psql;
mod replication;
mod restarts;
mod schema;
mod site;
mod waking;
