//! The start of a connection: getting a session or resuming ours, and logging in.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::calls::{Answer, Code};
use super::jute::{Reader, Writer};
use super::sasl;
use crate::driver::address::Endpoint;
use crate::driver::socket;

/// No reply to a greeting is longer, so another service's banner is known at once for what it is.
const LONGEST_GREETING: usize = 4096;
const READ_ROOM: usize = 4096;
pub(super) const PING: (i32, i32) = (-2, 11);
const AUTH: (i32, i32) = (-4, 100);
const SASL: (i32, i32) = (1, 102);

/// The ways to the members, and what to tell them.
pub(crate) struct Route {
    pub(crate) members: Vec<Endpoint>,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) login: Option<Login>,
    /// Counts the members tried, from wherever this client starts.
    pub(crate) turn: usize,
}

pub(crate) enum Login {
    Digest { user: String, password: String },
    Sasl { user: String, password: String },
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// What a server needs to resume a session.
#[derive(Clone)]
pub(crate) struct Pass {
    pub(crate) session: i64,
    pub(crate) timeout: Duration,
    pub(super) secret: Vec<u8>,
    /// The latest change that we have seen. A member that has not refuses us, so reads never go back.
    pub(super) zxid: i64,
}

/// A connection on which the server has granted a session.
pub(crate) struct Greeting {
    pub(crate) pass: Pass,
    pub(super) frames: Frames,
    pub(super) output: WriteHalf<Box<dyn Socket>>,
}

/// The receiving half of a connection.
pub(super) struct Frames {
    input: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

/// What every frame from the server starts with, after the first.
pub(super) struct Header {
    pub(super) xid: i32,
    pub(super) zxid: i64,
}

impl Route {
    pub(super) fn member(&self) -> &Endpoint {
        &self.members[self.turn % self.members.len()]
    }

    pub(crate) async fn open(&self, member: &Endpoint) -> io::Result<Box<dyn Socket>> {
        let plain = socket::connect(member, self.turn / self.members.len()).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(plain)) };
        Ok(Box::new(tls.connect(socket::server_name(member).map_err(io::Error::other)?, plain).await?))
    }

    /// Asks the next member for a new session. Each step is given `patience`.
    pub(crate) async fn begin(&mut self, ttl: Duration, patience: Duration) -> Answer<Greeting> {
        let pass = Pass { session: 0, timeout: ttl, secret: vec![0; 16], zxid: 0 };
        let mut greeting = self.greet(&pass, patience).await?;
        self.log_in(&mut greeting, patience).await.map(|()| greeting)
    }

    /// Shows `pass` to the next member.
    pub(super) async fn greet(&mut self, pass: &Pass, patience: Duration) -> Answer<Greeting> {
        self.turn += 1;
        let socket = within(patience, async { self.open(self.member()).await.map_err(broken) }).await?;
        let (input, output) = tokio::io::split(socket);
        let frames = Frames { input, buffer: BytesMut::new() };
        let mut greeting = Greeting { pass: pass.clone(), frames, output };
        within(patience, greeting.negotiate()).await.map(|()| greeting)
    }

    pub(super) async fn log_in(&self, greeting: &mut Greeting, patience: Duration) -> Answer<()> {
        let logging_in = async {
            match &self.login {
                Some(Login::Digest { user, password }) => {
                    let secret = format!("{user}:{password}");
                    greeting.ask(AUTH, |out| _ = out.int(0).bytes("digest").bytes(secret)).await?;
                }
                Some(Login::Sasl { user, password }) => {
                    let (response, proof) =
                        sasl::respond(&greeting.sasl("").await?, user, password).ok_or(Code::AUTH_FAILED)?;
                    if greeting.sasl(&response).await? != proof {
                        return Err(Code::AUTH_FAILED);
                    }
                }
                None => {}
            }
            // A server that demands some other login says so at the first request.
            greeting.ask(PING, |_| {}).await.map(drop)
        };
        within(patience, logging_in).await
    }
}

impl Greeting {
    async fn negotiate(&mut self) -> Answer<()> {
        let Pass { session, timeout, secret, zxid } = self.pass.clone();
        let millis = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // The flag would allow a read-only server.
        self.write(|out| _ = out.int(0).long(zxid).int(millis).long(session).bytes(secret).flag(false))
            .await?;
        let reply = self.frames.next(LONGEST_GREETING, || {}).await?;
        let mut reply = Reader(&reply);
        let mut fields = || Some((reply.int()?, reply.int()?, reply.long()?, reply.bytes()?));
        match fields() {
            Some((0, ..=0, ..)) if session != 0 => Err(Code::SESSION_EXPIRED),
            Some((0, millis @ 1.., granted, secret)) if granted != 0 && [0, granted].contains(&session) => {
                let timeout = Duration::from_millis(millis.unsigned_abs().into());
                self.pass = Pass { session: granted, timeout, secret: secret.into(), zxid };
                Ok(())
            }
            _ => Err(Code::CONNECTION_LOSS),
        }
    }

    async fn sasl(&mut self, token: &str) -> Answer<String> {
        let reply = self.ask(SASL, |out| _ = out.bytes(token)).await?;
        Reader(&reply).text().map(Into::into).ok_or(Code::CONNECTION_LOSS)
    }

    /// Nothing else comes meanwhile, since the connection has no watches yet.
    async fn ask(
        &mut self,
        (xid, opcode): (i32, i32),
        encode: impl FnOnce(&mut Writer<'_>),
    ) -> Answer<Bytes> {
        self.write(|out| encode(out.int(xid).int(opcode))).await?;
        match self.frames.next_reply(|| {}).await? {
            (header, answer) if header.xid == xid => answer.map_err(|_| Code::CONNECTION_LOSS),
            _ => Err(Code::CONNECTION_LOSS),
        }
    }

    async fn write(&mut self, encode: impl FnOnce(&mut Writer<'_>)) -> Answer<()> {
        let mut frame = Vec::new();
        Writer::frame(&mut frame, encode);
        write(&mut self.output, &frame).await
    }
}

impl Frames {
    /// Fails if the connection is lost, or if the frame says that the session is over. It calls `hear` for
    /// every part that arrives, since a long frame on a slow link is not silence.
    pub(super) async fn next_reply(&mut self, hear: impl Fn()) -> Answer<(Header, Answer<Bytes>)> {
        let frame = self.next(i32::MAX as usize, hear).await?;
        let mut reader = Reader(&frame);
        let mut fields = || Some((Header { xid: reader.int()?, zxid: reader.long()? }, Code(reader.int()?)));
        match fields().ok_or(Code::CONNECTION_LOSS)? {
            (header, Code(0)) => Ok((header, Ok(frame.slice_ref(reader.0)))),
            (_, Code::AUTH_FAILED | Code::AUTH_REQUIRED) => Err(Code::AUTH_FAILED),
            (_, Code::SESSION_EXPIRED) => Err(Code::SESSION_EXPIRED),
            (header, code) => Ok((header, Err(code))),
        }
    }

    /// Room is made as the bytes come, not as their length says.
    async fn next(&mut self, longest: usize, hear: impl Fn()) -> Answer<Bytes> {
        loop {
            match self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                Some(length) if length > longest => return Err(Code::CONNECTION_LOSS),
                Some(length) if self.buffer.len() - 4 >= length => {
                    self.buffer.advance(4);
                    return Ok(self.buffer.split_to(length).freeze());
                }
                length => self.buffer.reserve(length.unwrap_or(0).clamp(READ_ROOM, 64 * READ_ROOM)),
            }
            if self.input.read_buf(&mut self.buffer).await.map_err(broken)? == 0 {
                return Err(Code::CONNECTION_LOSS);
            }
            hear();
        }
    }
}

pub(super) async fn write(output: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Answer<()> {
    output.write_all(bytes).await.map_err(broken)?;
    output.flush().await.map_err(broken)
}

async fn within<T>(patience: Duration, step: impl Future<Output = Answer<T>>) -> Answer<T> {
    timeout(patience, step).await.unwrap_or(Err(Code::CONNECTION_LOSS))
}

fn broken(error: io::Error) -> Code {
    tracing::trace!("a connection to ZooKeeper failed: {error}");
    Code::CONNECTION_LOSS
}
