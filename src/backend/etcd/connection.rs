//! A session's way to the cluster: one member at a time, and the next when that one fails.
//!
//! Only a heartbeat or a login is timed, since any other request may be slow for good reason. A request
//! that is overdue asks for a heartbeat, and fails when that gives the member up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::Stream;
use http::uri::PathAndQuery;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::Settings;
use super::dial::dial;
use super::fault::{Fault, nonsense};
use super::proto::{Call, Login, WATCH_PATH, WatchReply, WatchRequest};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::watched::{Watched, lock};

/// How many new tokens one request may see refused.
const MOST_LOGINS: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Connection {
    settings: Arc<Settings>,
    /// How long a healthy member may take to answer.
    patience: Duration,
    state: Mutex<State>,
    dialing: tokio::sync::Mutex<()>,
    logging_in: tokio::sync::Mutex<()>,
    doubt: Notify,
}

#[derive(Default)]
struct State {
    wire: Option<Arc<Wire>>,
    next_endpoint: usize,
    /// Members given up since the cluster last worked, and how many of them for saying nothing.
    failures: usize,
    silences: usize,
    last_cause: Option<String>,
    token: Option<Token>,
}

/// Empty where no login is needed. Each login makes a new allocation, which is its identity.
type Token = Arc<Option<AsciiMetadataValue>>;

/// An open connection to one member.
pub(super) struct Wire {
    channel: Channel,
    endpoint: usize,
    dropped: Watched<bool>,
}

impl Wire {
    pub(super) async fn dropped(&self) {
        self.dropped.when(|dropped| *dropped).await;
    }

    async fn client(&self) -> Result<Grpc<Channel>, Status> {
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(client)
    }
}

impl Connection {
    pub(super) fn new(settings: Arc<Settings>, ttl: Duration) -> Self {
        let patience = (ttl / 10).clamp(Duration::from_millis(500), Duration::from_secs(2));
        let (state, dialing, logging_in, doubt) = Default::default();
        Self { settings, patience, state, dialing, logging_in, doubt }
    }

    /// The open connection, or a new one. It fails only if no member connects and one has refused us.
    pub(super) async fn wire(&self) -> Result<Arc<Wire>> {
        let _turn = self.dialing.lock().await;
        let endpoints = &self.settings.cluster.endpoints;
        let mut refusal = None;
        loop {
            for _ in endpoints {
                let rounds = {
                    let state = lock(&self.state);
                    if let Some(wire) = &state.wire {
                        return Ok(wire.clone());
                    }
                    state.failures / endpoints.len()
                };
                if rounds > 0 {
                    sleep((FIRST_PAUSE * (1 << rounds.min(8)) / 2).min(self.patience / 4)).await;
                }
                let endpoint = lock(&self.state).next_endpoint;
                let dialing = Box::pin(dial(&endpoints[endpoint], rounds, self.settings.tls.as_ref()));
                match self.in_time(dialing).await {
                    Ok(channel) => {
                        let wire = Arc::new(Wire { channel, endpoint, dropped: Watched::default() });
                        return Ok(lock(&self.state).wire.insert(wire).clone());
                    }
                    Err(Fault::Unsure(cause)) => self.move_on(endpoint, &cause),
                    Err(fault) => {
                        let error = refusal.insert(self.explain(fault));
                        self.move_on(endpoint, &error.to_string());
                    }
                }
            }
            if let Some(refusal) = refusal {
                return Err(refusal);
            }
        }
    }

    /// Sends a request once, but for expired tokens.
    pub(super) async fn send<C: Call>(&self, wire: &Wire, call: &C) -> Result<C::Reply, Fault> {
        let sending = async {
            for _ in 0..MOST_LOGINS {
                let token = self.token(wire).await?;
                match self.exchange(wire, request(call.clone(), &token)).await {
                    Err(Fault::Token) if self.settings.cluster.user.is_some() => {
                        lock(&self.state).token.take_if(|current| Arc::ptr_eq(current, &token));
                    }
                    reply => return reply,
                }
            }
            Err(Fault::Token)
        };
        let worry = async {
            while timeout(self.patience, wire.dropped()).await.is_err() {
                self.doubt.notify_one();
            }
        };
        let reply = tokio::select! {
            biased;
            reply = sending => reply,
            () = worry => Err(Fault::Unsure("the connection was given up".into())),
        };
        self.heed(wire, reply)
    }

    /// Like [`send`](Self::send), but gives up a member that does not answer promptly.
    pub(super) async fn probe<C: Call>(&self, wire: &Wire, call: &C) -> Result<C::Reply, Fault> {
        self.heed(wire, self.in_time(self.send(wire, call)).await)
    }

    /// etcd sends nothing on the stream, not even its opening, before the first request.
    pub(super) async fn watch(
        &self,
        wire: &Wire,
        requests: impl Stream<Item = WatchRequest> + Send + 'static,
    ) -> Result<Streaming<WatchReply>, Fault> {
        let requests = request(requests, &self.token(wire).await?);
        let path = PathAndQuery::from_static(WATCH_PATH);
        let opening = async { wire.client().await?.streaming(requests, path, ProstCodec::default()).await };
        opening.await.map(tonic::Response::into_inner).map_err(|status| self.fault(&status))
    }

    async fn exchange<C: Call>(&self, wire: &Wire, request: Request<C>) -> Result<C::Reply, Fault> {
        let path = PathAndQuery::from_static(C::PATH);
        let exchange = async { wire.client().await?.unary(request, path, ProstCodec::default()).await };
        Box::pin(exchange).await.map(tonic::Response::into_inner).map_err(|status| self.fault(&status))
    }

    async fn token(&self, wire: &Wire) -> Result<Token, Fault> {
        let cluster = &self.settings.cluster;
        let (Some(user), Some(password)) = (&cluster.user, &cluster.password) else {
            return Ok(Token::default());
        };
        let _turn = self.logging_in.lock().await;
        if let Some(token) = &lock(&self.state).token {
            return Ok(token.clone());
        }
        let login = Login { user: user.clone(), password: password.reveal()? };
        let token = match self.exchange(wire, request(login, &Token::default())).await {
            Ok(reply) => {
                let mut token = AsciiMetadataValue::try_from(reply.token).map_err(|_| nonsense(cluster))?;
                token.set_sensitive(true);
                Some(token)
            }
            Err(Fault::NoUsers) => None,
            Err(fault) => return Err(fault),
        };
        Ok(lock(&self.state).token.insert(Arc::new(token)).clone())
    }

    /// With no other member to turn to, or with all of them slow, waiting longer is the better cure.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let members = self.settings.cluster.endpoints.len();
        let rounds = lock(&self.state).silences / members + usize::from(members == 1);
        timeout(self.patience * (1 << rounds.min(3)), work).await.unwrap_or_else(|_| {
            lock(&self.state).silences += 1;
            Err(Fault::Unsure("no answer".into()))
        })
    }

    /// Gives the member up if the outcome casts doubt on it.
    pub(super) fn heed<T>(&self, wire: &Wire, outcome: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(Fault::Unsure(cause)) = &outcome
            && self.hang_up(wire)
        {
            self.move_on(wire.endpoint, cause);
        }
        outcome
    }

    /// Fails all that is under way on `wire`. Returns whether it was still in use.
    pub(super) fn hang_up(&self, wire: &Wire) -> bool {
        let in_use = lock(&self.state).wire.take_if(|current| std::ptr::eq(&**current, wire)).is_some();
        if in_use {
            wire.dropped.set(true);
            self.doubt.notify_one();
        }
        in_use
    }

    fn move_on(&self, from: usize, cause: &str) {
        let endpoints = &self.settings.cluster.endpoints;
        tracing::debug!("leaving the etcd member {}: {cause}", endpoints[from]);
        let mut state = lock(&self.state);
        state.next_endpoint = (from + 1) % endpoints.len();
        state.failures += 1;
        state.last_cause = Some(format!("{}: {cause}", endpoints[from]));
    }

    /// Records that a quorum has answered.
    pub(super) fn note_health(&self) {
        let mut state = lock(&self.state);
        (state.failures, state.silences) = (0, 0);
    }

    /// Sleeps until there is a reason to send a heartbeat early.
    pub(super) async fn doubted(&self) {
        self.doubt.notified().await;
    }

    pub(super) fn fault(&self, status: &Status) -> Fault {
        Fault::of(status, &self.settings.cluster, &self.settings.layout.prefix)
    }

    /// The error for a fault that will not be tried again.
    pub(super) fn explain(&self, fault: Fault) -> Error {
        let cluster = &self.settings.cluster;
        let denied = |message| Error::new(ErrorKind::Denied, message);
        match fault {
            Fault::Final(error) => error,
            Fault::Token if cluster.user.is_some() => {
                denied(format!("{cluster} refuses the tokens that it issues; check its --auth-token setting"))
            }
            Fault::Token => denied(format!(
                "{cluster} needs a user; write USER@ before the hosts, and add ?password_file=FILE"
            )),
            Fault::Unsure(_) => self.unreachable(),
            Fault::NoLease | Fault::NoUsers => nonsense(cluster),
        }
    }

    pub(super) fn unreachable(&self) -> Error {
        let cluster = &self.settings.cluster;
        let cause = lock(&self.state).last_cause.clone().unwrap_or_else(|| "no answer".into());
        let scheme =
            if cluster.tls.is_some() { "etcd:// if it has no TLS" } else { "etcds:// if it has TLS" };
        let message =
            format!("cannot reach {cluster} ({cause}); check that etcd runs there, and write {scheme}");
        Error::new(ErrorKind::Unreachable, message)
    }
}

fn request<T>(message: T, token: &Token) -> Request<T> {
    let mut request = Request::new(message);
    // Without this, a member that is cut off from the leader keeps requests and watches waiting in silence.
    request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
    if let Some(token) = &**token {
        request.metadata_mut().insert("token", token.clone());
    }
    request
}
