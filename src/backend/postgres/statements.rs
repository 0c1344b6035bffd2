//! The requests for which the schema has no procedure.

use tokio_postgres::types::Type;

use super::call::Call;
use crate::model::name::Name;
use crate::model::part::Part;

/// The name of a part's row in `records`. No lock's name has two slashes in a row.
pub(super) fn row_of(name: &Name, part: Part) -> String {
    part.label().map_or(name.to_string(), |label| format!("{name}//{label}"))
}

pub(super) fn recorded_names() -> Call {
    Call::statement("SELECT array_agg(name) AS _names FROM @schema@.records WHERE strpos(name, '//') = 0")
}

/// In the order of bytes, `0` follows the slash.
pub(super) fn part_labels(name: &Name) -> Call {
    let sql = "SELECT array_agg(split_part(name, '//', 2)) AS _labels FROM @schema@.records \
               WHERE name > $1 || '//' AND name < $1 || '/0'";
    Call::statement(sql).text(name)
}

pub(super) fn version() -> Call {
    Call::statement("SELECT max(version)::bigint AS _version FROM @schema@.store")
}

/// What `read_queues` gives, for a role that cannot end the sessions that have expired. After a restart none has
/// expired until some client has begun an era.
pub(super) fn queues_for_reader(first: &str, last: Option<String>) -> Call {
    let sql = "SELECT array_agg(name) AS _names, array_agg(number) AS _numbers, array_agg(mode) AS _modes, \
                   array_agg(data) AS _datas \
               FROM @schema@.tickets JOIN @schema@.sessions ON id = session \
               WHERE name >= $1 AND ($2 IS NULL OR name <= $2) AND expires > '-infinity' \
                   AND number NOT IN (@hidden@) \
                   AND (expires > clock_timestamp() \
                       OR NOT EXISTS (SELECT FROM @schema@.era WHERE server_started = pg_postmaster_start_time()))";
    Call::statement(sql).text(first).with(Type::TEXT, last)
}

pub(super) fn own_tickets(session: i64) -> Call {
    let sql = "SELECT array_agg(request) AS _requests, array_agg(data) AS _datas FROM @schema@.tickets \
               WHERE session = $1";
    Call::statement(sql).number(session)
}

pub(super) fn listen(session: i64) -> String {
    format!("LISTEN fairlock_{session}")
}

pub(super) fn notify(session: i64) -> Call {
    Call::statement("SELECT pg_notify('fairlock_' || $1, 'own')").number(session)
}

/// Whoever makes the store anew while this lock is held takes that for a failover.
pub(super) const SHOW_USE: &str =
    "SELECT pg_advisory_lock_shared(hashtextextended('fairlock uses @schema@', 0))";

/// What a direct connection keeps for a session.
pub(super) fn set_up(session: i64) -> String {
    format!("{}; SELECT @schema@.set_up(false); {SHOW_USE}", listen(session))
}
