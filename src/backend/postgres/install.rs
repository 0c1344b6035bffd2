//! Making the store, and upgrading it. Of several clients that try at once, all but one wait for that one's commit,
//! fail, and find the work done.

use tokio_postgres::error::SqlState;

use super::fault;
use super::schema::{CREATE, UPGRADE};
use super::site::{self, Found};
use super::wire::Wire;
use crate::driver::service::Fault;
use crate::model::error::{Error, ErrorKind};

const PUBLISHED: &str = "FL004";

/// A subscriber stops for good at the first row of a table that it lacks.
const REFUSE_IF_PUBLISHED: &str = "
    DO $$
    DECLARE
        _publication name;
    BEGIN
        SELECT pubname INTO _publication FROM pg_publication_tables
        WHERE to_regnamespace(quote_ident(schemaname)) = '@schema@'::regnamespace;
        IF FOUND THEN RAISE '%', quote_ident(_publication) USING ERRCODE = 'FL004'; END IF;
    END $$";

/// Each further run would hold up every session for a moment.
const STOP_IF_UPGRADED: &str = "
    DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('fairlock installs @schema@', 0));
        IF @is_upgraded@ THEN RAISE duplicate_function; END IF;
    END $$;";

/// `knew_a_store` says that this client has used one at the address, whose leases may still run.
fn opening(knew_a_store: bool) -> String {
    let knew = if knew_a_store { "on" } else { "off" };
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE; SET LOCAL fairlock.knew_a_store = {knew};"
    )
}

pub(super) async fn create(wire: &Wire, knew_a_store: bool) -> Result<(), Fault> {
    if site::is_being_restored(wire).await? {
        return Err(Fault::Passing(
            "it has no store yet, and pg_restore is at work there and may bring one".into(),
        ));
    }
    let script = wire.schema.script(CREATE, &opening(knew_a_store)) + &wire.schema.fill(REFUSE_IF_PUBLISHED);
    let Err(error) = wire.run(script).await? else { return Ok(()) };
    let Some(reported) = error.as_db_error() else { return Err(wire.fault(&error)) };
    if site::survey(wire).await?.found != Found::NoStore {
        return Ok(());
    }
    let text = fault::text(reported);
    let problem = match reported.code() {
        &SqlState::DUPLICATE_TABLE => format!("{text}; give fairlock a schema of its own"),
        code if code.code() == PUBLISHED => format!(
            "the publication {text} would take in fairlock's new tables, and that stops a subscriber which lacks \
             them; run `{} | psql ADDRESS` for every subscriber and then for this database, or keep the locks in \
             another database",
            wire.schema.command()
        ),
        _ => return Err(wire.fault(&error)),
    };
    Err(Error::new(ErrorKind::Conflict, format!("{}: {problem}", wire.address)).into())
}

/// It is `Denied` if the role may not.
pub(super) async fn upgrade(wire: &Wire, knew_a_store: bool) -> Result<(), Fault> {
    let script = wire.schema.script(UPGRADE, &(opening(knew_a_store) + &wire.schema.fill(STOP_IF_UPGRADED)));
    let Err(error) = wire.run(script).await? else { return Ok(()) };
    let Some(reported) = error.as_db_error() else { return Err(wire.fault(&error)) };
    if site::survey(wire).await?.found == Found::Store {
        return Ok(());
    }
    if *reported.code() != SqlState::INSUFFICIENT_PRIVILEGE {
        return Err(wire.fault(&error));
    }
    let message = format!(
        "the schema at {} has version 1, and this role may not upgrade it ({}); have its owner run `{} --upgrade | psql \
         ADDRESS`",
        wire.address,
        fault::text(reported),
        wire.schema.command()
    );
    Err(Error::new(ErrorKind::Denied, message).into())
}
