//! What lies behind a new connection: which kind of server, which store, and what our role may do there.

use super::call::Call;
use super::fault;
use super::wire::Wire;
use crate::driver::service::Fault;
use crate::model::error::{Error, ErrorKind};

/// How `version()` shows a database that speaks PostgreSQL's protocol, and why it cannot keep a queue.
const LOOK_ALIKES: [(&str, &str); 2] = [
    ("-YB-", "YugabyteDB, whose cached sequences would break the order of a queue"),
    ("CockroachDB", "CockroachDB, which has no advisory locks to keep the order of a queue"),
];

const SURVEY: &str = "
    SELECT version(), pg_backend_pid() AS process,
        NOT pg_is_in_recovery() AS is_primary,
        current_setting('transaction_read_only') = 'on' AS is_read_only,
        to_regproc('@schema@.enter') IS NOT NULL AS has_store,
        @is_upgraded@ AS is_upgraded,
        coalesce(NOT has_table_privilege(to_regclass('@schema@.sessions'), 'INSERT'), false) AS is_reader,
        (SELECT seqcache FROM pg_sequence WHERE seqrelid = to_regclass('@schema@.numbers')) AS cache";

/// As against a setting that another client has left on a pooler's connection.
const IS_MEANT_READ_ONLY: &str =
    "SELECT reset_val = 'on' AS is_meant FROM pg_settings WHERE name = 'default_transaction_read_only'";

/// It reads the catalog itself, since our role need have no right to that schema.
const IS_A_STORE: &str = "
    SELECT count(*) = 2 AS is_a_store FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = $1::name AND proname IN ('join_queue', 'settle_join')";

const IS_BEING_RESTORED: &str = "
    SELECT count(*) > 0 AS is_being_restored FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'pg_restore'";

/// The limits are the server's, the database's and the role's. A limit of -1 is none.
const IS_CROWDED: &str = "
    SELECT bool_or(most >= 0 AND taken * 5 > most * 4) AS is_crowded
    FROM (SELECT count(usesysid) AS by_all,
            count(usesysid) FILTER (WHERE datname = current_database()) AS in_database,
            count(*) FILTER (WHERE usename = session_user) AS by_role
        FROM pg_stat_activity WHERE datid IS NOT NULL) counts,
    LATERAL (VALUES
        (by_all, current_setting('max_connections')::integer
            - current_setting('superuser_reserved_connections')::integer
            - coalesce(current_setting('reserved_connections', true)::integer, 0)),
        (in_database, (SELECT datconnlimit FROM pg_database WHERE datname = current_database())),
        (by_role, (SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user))) limits (taken, most)";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    NoStore,
    /// One of version 1.
    OldStore,
    Store,
}

pub(super) struct Site {
    pub(super) found: Found,
    /// Whether the role may not write to the store.
    pub(super) is_reader: bool,
    /// Whether no pooler stands in between.
    pub(super) is_direct: bool,
}

/// Fails unless the server can keep locks, and takes writes now.
pub(super) async fn survey(wire: &Wire) -> Result<Site, Fault> {
    let reply = wire.query(Call::statement(SURVEY)).await?;
    let version: &str = reply.get("version")?;
    if let Some((_, what)) = LOOK_ALIKES.iter().find(|(mark, _)| version.contains(mark)) {
        return Err(Error::invalid(format!(
            "{} is {what}; keep the locks in PostgreSQL itself",
            wire.address
        ))
        .into());
    }
    if let Some(cache @ 2..) = reply.get::<Option<i64>>("cache")? {
        let message = format!(
            "{} caches {cache} numbers for each connection, which would break the order of a queue; run ALTER \
             SEQUENCE {}.numbers CACHE 1",
            wire.address, wire.schema
        );
        return Err(Error::new(ErrorKind::Conflict, message).into());
    }
    let is_reader: bool = reply.get("is_reader")?;
    let mut is_of_use: bool = reply.get("is_primary")?;
    if is_of_use && !is_reader && reply.get("is_read_only")? {
        is_of_use = !wire.query(Call::statement(IS_MEANT_READ_ONLY)).await?.get("is_meant")?;
    }
    if !is_of_use {
        return Err(Fault::Unknown(fault::STANDBY.into()));
    }
    let found = match (reply.get("has_store")?, reply.get("is_upgraded")?) {
        (false, _) => Found::NoStore,
        (true, false) => Found::OldStore,
        (true, true) => Found::Store,
    };
    Ok(Site { found, is_reader, is_direct: wire.is_served_by(reply.get("process")?).await })
}

/// `schema=` once chose the store. To pass over such a store would give other locks than its clients have.
pub(super) async fn check_other_schema(wire: &Wire, schema: &str) -> Result<(), Fault> {
    if !wire.query(Call::statement(IS_A_STORE).text(schema)).await?.get::<bool>("is_a_store")? {
        return Ok(());
    }
    let message = format!(
        "the address has schema={0}, which is ignored, but that schema of {1} is a store of fairlock; add \
         lock_schema={0} to use it, or lock_schema=fairlock for the usual one",
        schema.escape_debug(),
        wire.address
    );
    Err(Error::invalid(message).into())
}

pub(super) async fn is_being_restored(wire: &Wire) -> Result<bool, Fault> {
    Ok(wire.query(Call::statement(IS_BEING_RESTORED)).await?.get("is_being_restored")?)
}

/// Whether more than four fifths of the connections are taken, ours included.
pub(super) async fn is_crowded(wire: &Wire) -> Result<bool, Fault> {
    Ok(wire.query(Call::statement(IS_CROWDED)).await?.get("is_crowded")?)
}
