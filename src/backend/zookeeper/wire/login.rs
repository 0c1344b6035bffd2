//! The start of a connection: getting a session or resuming ours, and logging in.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_rustls::TlsConnector;

use super::calls::{Answer, Call, Code};
use super::jute::{Reader, Writer};
use super::sasl;
use crate::driver::address::Endpoint;
use crate::driver::service::LONGEST_REPLY;
use crate::driver::socket;

/// No reply to a greeting is longer, so another service's banner is known at once for what it is.
const LONGEST_GREETING: usize = 4096;
const READ_ROOM: usize = 4096;
const PING: (i32, i32) = (-2, 11);
const AUTH: (i32, i32) = (-4, 100);
const SASL: (i32, i32) = (1, 102);

/// How to reach a member, and what to tell it.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) login: Option<Login>,
}

#[derive(Clone)]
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
    secret: Vec<u8>,
}

impl Pass {
    /// Asks for a new session.
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { session: 0, timeout, secret: vec![0; 16] }
    }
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
    pub(crate) async fn open(&self, member: &Endpoint, turn: usize) -> io::Result<Box<dyn Socket>> {
        let plain = socket::connect(member, turn).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(plain)) };
        Ok(Box::new(tls.connect(socket::server_name(member).map_err(io::Error::other)?, plain).await?))
    }
}

impl Greeting {
    /// Shows `pass` to the server.
    pub(crate) async fn new(socket: Box<dyn Socket>, pass: &Pass) -> Answer<Self> {
        let (input, output) = tokio::io::split(socket);
        let mut this = Self { pass: pass.clone(), frames: Frames { input, buffer: BytesMut::new() }, output };
        let millis = pass.timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // We claim to have seen no change, or servers that were reset would hang up for ever without saying that
        // the session is gone. The flag would allow a read-only server.
        this.write(|out| {
            _ = out.int(0).long(0).int(millis).long(pass.session).bytes(&pass.secret).flag(false)
        })
        .await?;
        let reply = this.frames.next(LONGEST_GREETING, || {}).await?;
        let mut reply = Reader(&reply);
        let mut fields = || Some((reply.int()?, reply.int()?, reply.long()?, reply.bytes()?));
        match fields() {
            Some((0, millis @ 1.., session, secret))
                if session != 0 && [0, session].contains(&pass.session) =>
            {
                let timeout = Duration::from_millis(millis.unsigned_abs().into());
                Ok(Self { pass: Pass { session, timeout, secret: secret.into() }, ..this })
            }
            Some((0, ..)) if pass.session != 0 => Err(Code::SESSION_EXPIRED),
            _ => Err(Code::CONNECTION_LOSS),
        }
    }

    pub(crate) async fn log_in(&mut self, login: Option<&Login>) -> Answer<()> {
        match login {
            Some(Login::Digest { user, password }) => {
                let secret = format!("{user}:{password}");
                self.ask(AUTH, |out| _ = out.int(0).bytes("digest").bytes(secret)).await?;
            }
            Some(Login::Sasl { user, password }) => {
                let challenge = match self.sasl("").await {
                    Err(Code::AUTH_FAILED) => String::new(),
                    challenge => challenge?,
                };
                let (response, proof) =
                    sasl::respond(&challenge, user, password).ok_or(Code::NO_DIGEST_MD5)?;
                if self.sasl(&response).await? != proof {
                    return Err(Code::AUTH_FAILED);
                }
            }
            None => {}
        }
        // A server that demands some other login says so at the first request.
        self.ask(PING, |_| {}).await.map(drop)
    }

    /// Makes a request that must succeed, and returns its reply behind the latest change that the server has seen.
    pub(crate) async fn call<C: Call>(&mut self, call: &C) -> Answer<(i64, C::Reply)> {
        let (zxid, reply) = self.ask((1, C::OPCODE), |out| call.encode(out)).await?;
        C::decode(&mut Reader(&reply))
            .and_then(Result::ok)
            .map(|reply| (zxid, reply))
            .ok_or(Code::CONNECTION_LOSS)
    }

    async fn sasl(&mut self, token: &str) -> Answer<String> {
        let (_, reply) = self.ask(SASL, |out| _ = out.bytes(token)).await?;
        Reader(&reply).text().map(Into::into).ok_or(Code::CONNECTION_LOSS)
    }

    /// Nothing else comes meanwhile, since the connection has no watches yet.
    async fn ask(
        &mut self,
        (xid, opcode): (i32, i32),
        encode: impl FnOnce(&mut Writer<'_>),
    ) -> Answer<(i64, Bytes)> {
        self.write(|out| encode(out.int(xid).int(opcode))).await?;
        match self.frames.next_reply(|| {}).await? {
            (header, Ok(body)) if header.xid == xid => Ok((header.zxid, body)),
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
        let frame = self.next(LONGEST_REPLY, hear).await?;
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
                Some(length) if length > longest => return Err(Code::TOO_LONG),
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

fn broken(error: io::Error) -> Code {
    tracing::trace!("a connection to ZooKeeper failed: {error}");
    Code::CONNECTION_LOSS
}
