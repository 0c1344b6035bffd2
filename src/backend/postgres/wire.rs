//! One open connection: single attempts at requests, and the notifications that come between them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable};
use futures_util::{FutureExt, TryStreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Notification, Row, Statement};

use super::call::{Call, Reply, Request};
use super::login::Login;
use super::options::Server;
use super::schema::Schema;
use super::{dial, fault};
use crate::driver::service::Fault;
use crate::model::error::Result;
use crate::runtime::Runtime;
use crate::runtime::watched::lock;

/// A request is prepared once it has been made this often. A single run never gets there.
const USES_BEFORE_PREPARING: u32 = 3;

pub(super) struct Wire {
    client: Arc<Client>,
    runtime: Arc<dyn Runtime>,
    pub(super) address: String,
    pub(super) schema: Schema,
    /// A pooler can hand our server to another client between two requests that overlap, so it gets one at a time.
    turn: Arc<Semaphore>,
    /// Whether one server process is known to have this connection to itself, so that it may keep state.
    pub(super) is_direct: bool,
    prepared: Mutex<HashMap<Request, Usage>>,
    notifications: tokio::sync::Mutex<mpsc::UnboundedReceiver<Notification>>,
    /// Why the connection has ended.
    cause: Arc<Mutex<Option<String>>>,
    /// None once it has been left to end by itself.
    carrier: Mutex<Option<AbortHandle>>,
}

#[derive(Default)]
struct Usage {
    count: u32,
    statement: Arc<OnceLock<Statement>>,
}

/// Where to connect, as whom, and for which store.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) server: &'a Server,
    pub(super) login: &'a Login,
    pub(super) schema: &'a Schema,
}

impl Wire {
    /// Logs in, and asks nothing yet.
    pub(super) async fn open(
        runtime: &Arc<dyn Runtime>,
        target: Target<'_>,
        member: usize,
        turn: usize,
    ) -> Result<Self, Fault> {
        let (client, connection) = Box::pin(dial::dial(target.server, target.login, member, turn)).await?;
        let (sender, notifications) = mpsc::unbounded_channel();
        let cause = Arc::default();
        let (carrying, carrier) = abortable(carry(connection, sender, Arc::clone(&cause)));
        runtime.spawn(Box::pin(carrying.map(drop)));
        Ok(Self {
            client: Arc::new(client),
            runtime: runtime.clone(),
            address: target.server.shown.clone(),
            schema: target.schema.clone(),
            turn: Arc::new(Semaphore::new(1)),
            is_direct: false,
            prepared: Mutex::default(),
            notifications: notifications.into(),
            cause,
            carrier: Mutex::new(Some(carrier)),
        })
    }

    /// A pooler makes up the process id that it announces.
    pub(super) async fn is_served_by(&self, process: i32) -> bool {
        dial::announced_process(&self.client).await == Some(process)
    }

    pub(super) async fn query(&self, call: Call) -> Result<Reply, Fault> {
        let rows = if !self.is_direct {
            // A named statement would collide with another client's.
            self.in_turn(unprepared(self.client.clone(), call.sql(&self.schema), call)).await?
        } else if let Some(statement) = self.statement_for(&call) {
            let values = call.arguments.iter().map(|(value, _)| &**value as &(dyn ToSql + Sync));
            self.client.query(&statement, &Vec::from_iter(values)).await
        } else {
            unprepared(self.client.clone(), call.sql(&self.schema), call).await
        };
        rows.map(|mut rows| Reply(rows.pop())).map_err(|error| self.fault(&error))
    }

    /// No request waits for its preparing, so they all go out in the order in which they were made.
    fn statement_for(&self, call: &Call) -> Option<Statement> {
        let mut prepared = lock(&self.prepared);
        let usage = prepared.entry(call.request).or_default();
        usage.count = usage.count.saturating_add(1);
        if usage.count == USES_BEFORE_PREPARING {
            let client = self.client.clone();
            let place = usage.statement.clone();
            let sql = call.sql(&self.schema);
            let types = Vec::from_iter(call.arguments.iter().map(|(_, kind)| kind.clone()));
            self.runtime.spawn(Box::pin(async move {
                if let Ok(statement) = client.prepare_typed(&sql, &types).await {
                    place.get_or_init(|| statement);
                }
            }));
        }
        usage.statement.get().cloned()
    }

    /// [`run`](Self::run), for a caller that makes nothing of the server's error. `@schema@` is filled in.
    pub(super) async fn execute(&self, script: &str) -> Result<(), Fault> {
        self.run(self.schema.fill(script)).await?.map_err(|error| self.fault(&error))
    }

    /// Runs statements in one transaction.
    pub(super) async fn run(&self, script: String) -> Result<Result<(), tokio_postgres::Error>> {
        let client = self.client.clone();
        self.in_turn(async move { client.batch_execute(&script).await }).await
    }

    /// A request keeps its turn until it is answered, also when its caller has gone.
    async fn in_turn<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turn.clone().acquire_owned().await;
        let (sender, answer) = tokio::sync::oneshot::channel();
        self.runtime.spawn(Box::pin(async move {
            let reply = request.await;
            drop(turn);
            let _ = sender.send(reply);
        }));
        answer.await.map_err(|_| crate::runtime::crashed())
    }

    /// If what may be a pooler owes us an answer, the wait for it.
    pub(super) fn owed_answer(&self) -> Option<impl Future<Output = ()> + use<>> {
        let is_owed = !self.is_direct && self.turn.available_permits() == 0;
        is_owed.then(|| self.turn.clone().acquire_owned().map(drop))
    }

    pub(super) fn fault(&self, error: &tokio_postgres::Error) -> Fault {
        if error.is_closed() { self.ending() } else { fault::of(error, &self.address) }
    }

    fn ending(&self) -> Fault {
        Fault::Unknown(lock(&self.cause).clone().unwrap_or("the connection was closed".into()))
    }

    /// The next payload for `session`. They come in the order of their commits. Cancel safe.
    pub(super) async fn hear(&self, session: i64) -> Result<String, Fault> {
        let mut notifications = self.notifications.lock().await;
        let channel = format!("fairlock_{session}");
        while let Some(notification) = notifications.recv().await {
            if notification.channel() == channel {
                return Ok(notification.payload().into());
            }
        }
        Err(self.ending())
    }

    pub(super) fn hang_up(&self) {
        if let Some(carrier) = lock(&self.carrier).take() {
            carrier.abort();
        }
    }

    /// Keeps the connection open for `time`, with its advisory lock, whoever hangs up meanwhile.
    pub(super) fn linger(&self, time: Duration) {
        let Some(carrier) = lock(&self.carrier).take() else { return };
        let client = self.client.clone();
        self.runtime.spawn(Box::pin(async move {
            tokio::time::sleep(time).await;
            carrier.abort();
            drop(client);
        }));
    }
}

async fn unprepared(client: Arc<Client>, sql: String, call: Call) -> Result<Vec<Row>, tokio_postgres::Error> {
    let mut typed = Vec::<(&(dyn ToSql + Sync), _)>::new();
    typed.extend(call.arguments.iter().map(|(value, kind)| (&**value as _, kind.clone())));
    client.query_typed_raw(&sql, typed).await?.try_collect().await
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// Moves the connection's bytes.
async fn carry(
    mut connection: dial::Connection,
    notifications: mpsc::UnboundedSender<Notification>,
    cause: Arc<Mutex<Option<String>>>,
) {
    *lock(&cause) = loop {
        match poll_fn(|context| connection.poll_message(context)).await {
            Some(Ok(AsyncMessage::Notification(notification))) => drop(notifications.send(notification)),
            // The reply that follows would pass for that of a commit which the standby has.
            Some(Ok(AsyncMessage::Notice(notice))) if notice.routine() == Some("SyncRepWaitForLSN") => {
                break Some("its synchronous standby has not confirmed a commit".into());
            }
            Some(Ok(_)) => {}
            Some(Err(error)) => break std::error::Error::source(&error).map(ToString::to_string),
            None => break None,
        }
    };
}
