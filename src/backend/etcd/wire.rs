//! Requests on one connection to one member, each sent once but for expired tokens.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, Stream, StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tokio::sync::oneshot;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::fault::{Failure, nonsense};
use super::keys::Layout;
use super::proto::{Call, Login, WATCH_PATH, WatchReply, WatchRequest};
use crate::driver::address::Cluster;
use crate::driver::service::{Fault, LONGEST_REPLY};
use crate::runtime::off_thread;
use crate::runtime::watched::lock;

/// How many new tokens one request may see refused.
const MOST_LOGINS: usize = 5;

/// What all of a client's connections share.
pub(super) struct Account {
    pub(super) cluster: Cluster,
    pub(super) layout: Layout,
    pub(super) token: Mutex<Option<Token>>,
}

/// Empty where no login is needed. Each login makes a new allocation, which is its identity.
type Token = Arc<Option<AsciiMetadataValue>>;

pub(super) struct Wire {
    channel: Channel,
    account: Arc<Account>,
    logging_in: tokio::sync::Mutex<()>,
    /// The leader's term when this connection was first answered.
    pub(super) term: AtomicU64,
}

impl Wire {
    pub(super) fn new(channel: Channel, account: Arc<Account>) -> Self {
        Self { channel, account, logging_in: tokio::sync::Mutex::default(), term: 0.into() }
    }

    pub(super) async fn send<C: Call>(&self, call: &C) -> Result<C::Reply, Fault> {
        self.try_send(call).await.map_err(|failure| failure.into_fault(&self.account.cluster))
    }

    pub(super) async fn try_send<C: Call>(&self, call: &C) -> Result<C::Reply, Failure> {
        for _ in 0..MOST_LOGINS {
            let token = self.token().await?;
            match self.exchange(call.clone(), &token).await {
                Err(Failure::Token) if self.account.cluster.user.is_some() => {
                    lock(&self.account.token).take_if(|current| Arc::ptr_eq(current, &token));
                }
                reply => return reply,
            }
        }
        Err(Failure::Token)
    }

    /// etcd sends nothing on the stream, not even its opening, before the first request.
    pub(super) async fn watch(
        &self,
        requests: impl Stream<Item = WatchRequest> + Send + 'static,
    ) -> Result<Streaming<WatchReply>, Fault> {
        let token = self.token().await.map_err(|failure| failure.into_fault(&self.account.cluster))?;
        self.open_stream(WATCH_PATH, requests, &token).await.map_err(|status| self.fault(&status))
    }

    pub(super) fn fault(&self, status: &Status) -> Fault {
        self.failure(status).into_fault(&self.account.cluster)
    }

    fn failure(&self, status: &Status) -> Failure {
        Failure::of(status, &self.account.cluster, &self.account.layout.prefix)
    }

    async fn client(&self) -> Result<Grpc<Channel>, Status> {
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(LONGEST_REPLY);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(client)
    }

    async fn open_stream<M: Message + 'static, R: Message + Default + 'static>(
        &self,
        path: &'static str,
        messages: impl Stream<Item = M> + Send + 'static,
        token: &Token,
    ) -> Result<Streaming<R>, Status> {
        let (requests, path) = (request(messages, token), PathAndQuery::from_static(path));
        Ok(self.client().await?.streaming(requests, path, ProstCodec::default()).await?.into_inner())
    }

    async fn exchange<C: Call>(&self, call: C, token: &Token) -> Result<C::Reply, Failure> {
        let exchange = async {
            if C::IS_STREAM {
                return Box::pin(self.exchange_on_stream(call, token)).await;
            }
            let (request, path) = (request(call, token), PathAndQuery::from_static(C::PATH));
            Ok(self.client().await?.unary(request, path, ProstCodec::default()).await?.into_inner())
        };
        Box::pin(exchange).await.map_err(|status| self.failure(&status))
    }

    /// etcd's proxy cancels a stream that we have ended, so it stays open until the reply.
    async fn exchange_on_stream<C: Call>(&self, call: C, token: &Token) -> Result<C::Reply, Status> {
        let (open, closed) = oneshot::channel::<C>();
        let messages = stream::iter([call]).chain(closed.map(stream::iter).flatten_stream());
        let mut replies = self.open_stream(C::PATH, messages.boxed(), token).await?;
        let reply = replies.message().await?.ok_or_else(|| Status::unavailable("the stream ended early"))?;
        drop(open);
        let _ = replies.message().await;
        Ok(reply)
    }

    async fn token(&self) -> Result<Token, Failure> {
        let cluster = &self.account.cluster;
        let (Some(user), Some(password)) = (&cluster.user, &cluster.password) else {
            return Ok(Token::default());
        };
        let _turn = self.logging_in.lock().await;
        if let Some(token) = &*lock(&self.account.token) {
            return Ok(token.clone());
        }
        let password = password.clone();
        let login = Login { user: user.clone(), password: off_thread(move || password.reveal()).await?? };
        let token = match self.exchange(login, &Token::default()).await {
            Ok(reply) => {
                let mut token = AsciiMetadataValue::try_from(reply.token).map_err(|_| nonsense(cluster))?;
                token.set_sensitive(true);
                Some(token)
            }
            Err(Failure::NoUsers) => None,
            Err(failure) => return Err(failure),
        };
        Ok(lock(&self.account.token).insert(Arc::new(token)).clone())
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
