//! What is PostgreSQL's alone.
//!
//! A write to the database that keeps the locks can be fenced exactly. Run `SELECT fairlock.check_grant(NAME, FENCE)`
//! in the write's transaction: it fails with the SQLSTATE [`STALE`] unless the grant holds, and then keeps the lock
//! from passing to another client until the transaction ends. No later holder passes the check before then.

use crate::backend::postgres::schema::{CREATE, UPGRADE};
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
    script(Some(address), CREATE)
}

/// [`schema`] for the address in `/etc/fairlock/url` if that is PostgreSQL's, and otherwise for the schema `fairlock`.
pub fn default_schema() -> Result<String> {
    script(None, CREATE)
}

/// The SQL that upgrades the store of an earlier release, where the clients' role may not. It connects to nothing.
///
/// With no address, it chooses the schema as [`default_schema`] does.
pub fn upgrade(address: Option<&str>) -> Result<String> {
    script(address, UPGRADE)
}

fn script(address: Option<&str>, script: &str) -> Result<String> {
    let address = match address {
        Some(address) => Address::parse(address)?,
        None => match url_file::address()? {
            Some(address @ Address::Postgres(_)) => address,
            _ => Address::parse("postgres://")?,
        },
    };
    let Address::Postgres(options) = address else {
        return Err(Error::invalid("only PostgreSQL has a schema; give a postgres:// address"));
    };
    if options.other_schema.as_ref().is_some_and(|name| name != "public") {
        tracing::warn!("schema= is ignored, so this is for {}; lock_schema= names another", options.schema);
    }
    Ok(options.schema.script(script, "BEGIN ISOLATION LEVEL READ COMMITTED;\n") + "\nCOMMIT;\n")
}
