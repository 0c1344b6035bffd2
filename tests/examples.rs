//! Each example has a test that runs it. `postgres::fencing` runs the one that needs a server.

#[path = "../examples/cron.rs"]
mod cron;
#[path = "../examples/deploy.rs"]
mod deploy;
#[path = "../examples/fenced_sql.rs"]
mod fenced_sql;
#[path = "../examples/gpus.rs"]
mod gpus;
#[path = "../examples/leader.rs"]
mod leader;
#[path = "../examples/migration.rs"]
mod migration;
#[path = "../examples/readiness.rs"]
mod readiness;
#[path = "../examples/reentrant.rs"]
mod reentrant;
#[path = "../examples/transfer.rs"]
mod transfer;
