//! `fairlock schema`.

use crate::connection::Connection;
use crate::exit::{self, Failure};

/// Print the SQL that makes fairlock's schema in PostgreSQL
///
/// fairlock makes the schema on first use. Where its role may not, an administrator can run this, and then the
/// grants at its top. It connects to nothing, and takes only the schema's name from the address.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fairlock schema | psql -v ON_ERROR_STOP=1 \"$ADMIN_URL\"
  fairlock schema --upgrade | psql -v ON_ERROR_STOP=1 \"$ADMIN_URL\"
  fairlock schema --url 'postgres://db/shop?lock_schema=locks'")]
pub struct Args {
    /// Print the SQL that upgrades the schema of an earlier release; locks may be held meanwhile
    #[arg(long)]
    upgrade: bool,
}

pub fn main(args: &Args, connection: &Connection) -> Result<u8, Failure> {
    let schema = match connection.url.as_deref() {
        url if args.upgrade => fairlock::postgres::upgrade(url)?,
        Some(url) => fairlock::postgres::schema(url)?,
        None => fairlock::postgres::default_schema()?,
    };
    exit::print(schema).map(|()| 0)
}
