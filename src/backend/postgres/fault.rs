//! What a failed request means. An error does not show that nothing was committed, unless it is final.

use std::error::Error as _;

use tokio_postgres::error::DbError;

use crate::driver::service::Fault;
use crate::model::error::{Error, ErrorKind};

pub(super) const STANDBY: &str = "it is a standby, or read-only; list the primary among the hosts";
pub(super) const INCOMPLETE: &str = "a part of fairlock's schema is missing; if no restore is under way, drop the \
                                     schema, and it will be made anew";

pub(super) fn denied(address: &str, what: &str) -> Error {
    let message = format!(
        "{address} says: {what}; the role needs CONNECT on the database, and either CREATE there, or an administrator \
         who runs what `fairlock schema` prints and then the grants at its top"
    );
    Error::new(ErrorKind::Denied, message)
}

/// What the server has said, fit for a terminal.
pub(super) fn text(reported: &DbError) -> String {
    reported.message().replace(char::is_control, " ")
}

pub(super) fn of(error: &tokio_postgres::Error, address: &str) -> Fault {
    let Some(reported) = error.as_db_error() else {
        return Fault::Unknown(error.source().map_or(error.to_string(), ToString::to_string));
    };
    let (code, text) = (reported.code().code(), text(reported));
    let fail = |kind, remedy: &str| Error::new(kind, format!("{address} says: {text}; {remedy}")).into();
    // Each pooler has one code for nearly everything: PgBouncer the first, Supavisor and Neon the second, pgcat the third.
    let is_poolers = matches!(code, "08P01" | "XX000" | "58000");
    let pooler_says = |words: &[&str]| is_poolers && words.iter().any(|words| text.contains(words));
    match code {
        "FL001" | "57P03" | "55P03" | "40001" | "40P01" => Fault::Passing(text),
        // The last two mean that the store has been dropped.
        "FL002" | "3F000" | "42P01" => Fault::Expired,
        "25006" => Fault::Unknown(STANDBY.into()),
        _ if code == "53300" || pooler_says(&["no more connections"]) => Fault::Passing(format!(
            "the server is full ({text}); each client takes a connection, so raise the limit or use a pooler"
        )),
        _ if code.starts_with("28")
            || pooler_says(&["authentication failed", "no such user", "user not found", "SSL required"]) =>
        {
            fail(ErrorKind::Denied, "check the user, the password and sslmode, and the server's pg_hba.conf")
        }
        "42501" => denied(address, &text).into(),
        _ if code == "3D000" || pooler_says(&["no such database", "No pool configured"]) => {
            fail(ErrorKind::InvalidInput, "the address must name a database that exists")
        }
        _ if pooler_says(&["unsupported startup parameter"]) => {
            fail(ErrorKind::InvalidInput, "remove the option")
        }
        "42883" | "FL003" => Fault::Unknown(format!("{INCOMPLETE} ({text})")),
        "XX000" | "58000" => Fault::Passing(text),
        "22P05" => fail(ErrorKind::InvalidInput, "use another name, or a database in UTF8"),
        _ if code.starts_with("08") || code.starts_with("57") => Fault::Unknown(text),
        _ => fail(ErrorKind::Io, "see the server's log"),
    }
}
