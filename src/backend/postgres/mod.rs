//! The PostgreSQL back end. A session is a row that expires by the server's clock, a ticket is a row of a session,
//! and the ticket's number is both its place in the queue and its fence. `sql/` has the server's half.

mod call;
mod certificate;
mod connector;
mod dial;
mod dialects;
mod door;
mod fault;
mod honoured;
mod ignored;
mod install;
pub(super) mod keywords;
mod link;
mod listener;
mod login;
mod news;
pub(super) mod options;
mod passfile;
pub(crate) mod schema;
mod secured;
mod service;
mod session;
mod site;
mod spelling;
mod state;
mod statements;
mod store;
mod ticket;
mod verifier;
mod wait;
mod waits;
mod wire;

use std::sync::Arc;

use self::connector::Connector;
use self::options::Options;
use self::service::Postgres;
use self::session::PostgresSession;
use crate::driver::upkeep;
use crate::model::error::Result;
use crate::runtime::Runtime;
use crate::store::Backend;

pub(super) fn backend(options: Options, runtime: Arc<dyn Runtime>) -> Result<Arc<dyn Backend>> {
    let connector = Arc::new(Connector::new(options, runtime.clone()));
    upkeep::backend(Postgres(connector), runtime, PostgresSession::start)
}
