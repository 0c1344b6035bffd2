//! What is PostgreSQL's alone.
//!
//! A write to the database that keeps the locks can be fenced exactly. Run `SELECT fairlock.check_grant(NAME, FENCE)`
//! in the write's transaction: it fails with the SQLSTATE [`STALE`] unless the grant holds, and then keeps the lock
//! from passing to another client until the transaction ends. No later holder passes the check before then.

use crate::backend::{Address, url_file};
use crate::model::error::{Error, Result};

/// The SQLSTATE with which `check_grant` refuses a grant that no longer holds.
pub const STALE: &str = "FL000";

/// The SQL that makes the store for a `postgres://` address, for an administrator to run. It connects to nothing.
///
/// ```
/// let sql = fairlock::postgres::schema("postgres://db.example/shop?lock_schema=locks")?;
/// assert!(sql.contains(r#"CREATE TABLE "locks".tickets"#));
/// # Ok::<(), fairlock::Error>(())
/// ```
pub fn schema(address: &str) -> Result<String> {
    match Address::parse(address)? {
        Address::Postgres(options) => Ok(in_a_transaction(&options.schema.sql())),
        _ => Err(Error::invalid("only PostgreSQL has a schema; give a postgres:// address")),
    }
}

/// [`schema`] for the address in `/etc/fairlock/url` if that is PostgreSQL's, and otherwise for the schema `fairlock`.
pub fn default_schema() -> Result<String> {
    match url_file::address()? {
        Some(Address::Postgres(options)) => Ok(in_a_transaction(&options.schema.sql())),
        _ => schema("postgres://"),
    }
}

fn in_a_transaction(sql: &str) -> String {
    sql.replacen("\nDO ", "\nBEGIN;\n\nDO ", 1) + "\nCOMMIT;\n"
}
