//! Cuts a byte stream into frames, just far enough to tell requests and match their replies.

use std::io::{self, BufRead, Read};
use std::net::SocketAddr;

/// What a proxy carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Anything, TLS included. No requests are seen, so none can be picked.
    Raw,
    /// A request is a frame other than the handshake and pings.
    ZooKeeper,
    /// A request is an HTTP/2 DATA frame that is not empty. Keep-alives count.
    Etcd,
    /// With `sslmode=disable`. A request is the messages up to a Sync, or a simple query.
    Postgres,
    /// From a ZooKeeper follower to its leader.
    ZooKeeperQuorum,
    /// Between ZooKeeper members.
    ZooKeeperElection,
    /// Between etcd members.
    EtcdPeer,
}

/// ZooKeeper's operation codes.
pub mod opcode {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN2: i32 = 12;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const MULTI_READ: i32 = 22;
    pub const SET_WATCHES: i32 = 101;
    pub const CLOSE_SESSION: i32 = -11;
}

/// The call of what a server sends unasked.
pub(super) const NOTIFICATION: i32 = -1;

#[derive(Default)]
pub(super) struct Frame {
    pub bytes: Vec<u8>,
    /// What ties a reply to its request: ZooKeeper's xid, the HTTP/2 stream, or a count.
    pub call: Option<i32>,
    pub opcode: Option<i32>,
    /// From a client, a request; from a server, a reply or an event.
    pub is_message: bool,
    /// The advertised address of the etcd member that sent it.
    pub origin: Option<SocketAddr>,
}

pub(super) struct Reader<R> {
    source: R,
    protocol: Protocol,
    from_client: bool,
    first: bool,
    calls: i32,
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R, protocol: Protocol, from_client: bool) -> Self {
        Reader { source, protocol, from_client, first: true, calls: 0 }
    }

    pub fn read(&mut self) -> io::Result<Frame> {
        let first = std::mem::take(&mut self.first);
        let mut frame = Frame::default();
        let bytes = &mut frame.bytes;
        match self.protocol {
            Protocol::ZooKeeper => {
                self.append(bytes, 4)?;
                let length = integer(bytes, 0) as u32;
                self.append(bytes, length.into())?;
                if !first && length >= 8 {
                    const PING_XID: i32 = -2;
                    frame.call = Some(integer(bytes, 4));
                    frame.opcode = self.from_client.then(|| integer(bytes, 8));
                    frame.is_message = frame.call != Some(PING_XID);
                }
            }
            Protocol::Etcd if first && self.from_client => {
                self.append(bytes, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len() as u64)?;
            }
            Protocol::Etcd => {
                const DATA: u8 = 0;
                const WINDOW_UPDATE: u8 = 8;
                self.append(bytes, 9)?;
                let length = integer(bytes, 0) as u32 >> 8;
                self.append(bytes, length.into())?;
                frame.call = (bytes[3] != WINDOW_UPDATE).then(|| integer(bytes, 5));
                frame.is_message = bytes[3] == DATA && length > 0;
            }
            Protocol::Postgres if first && self.from_client => {
                self.append(bytes, 4)?;
                self.append(bytes, integer(bytes, 0) as u64 - 4)?;
                self.calls += 1;
            }
            Protocol::Postgres => {
                let last_kinds: &[u8] = if self.from_client { b"SQpX" } else { b"ZARE" };
                let kind = loop {
                    let start = bytes.len();
                    self.append(bytes, 5)?;
                    self.append(bytes, integer(bytes, start + 1) as u64 - 4)?;
                    if last_kinds.contains(&bytes[start]) {
                        break bytes[start];
                    }
                };
                frame.call = Some(if kind == b'A' { NOTIFICATION } else { self.calls });
                frame.is_message = b"SQZA".contains(&kind);
                self.calls += i32::from(b"SQZ".contains(&kind));
            }
            Protocol::ZooKeeperElection if first && self.from_client => {
                // The greeting is a version, an id and an address to call back, which would bypass
                // the proxies. The older greeting, the id alone, makes the peer use its own list.
                self.append(bytes, 20)?;
                self.append(&mut Vec::new(), integer(bytes, 16) as u64)?;
                *bytes = bytes[8..16].to_vec();
            }
            Protocol::Raw | Protocol::ZooKeeperQuorum | Protocol::ZooKeeperElection | Protocol::EtcdPeer => {
                bytes.extend(self.source.fill_buf()?);
                self.source.consume(bytes.len());
                if bytes.is_empty() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                if self.protocol == Protocol::EtcdPeer && self.from_client {
                    frame.origin = origin(bytes);
                }
            }
        }
        Ok(frame)
    }

    fn append(&mut self, bytes: &mut Vec<u8>, count: u64) -> io::Result<()> {
        if self.source.by_ref().take(count).read_to_end(bytes)? as u64 == count {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

fn integer(bytes: &[u8], at: usize) -> i32 {
    i32::from_be_bytes(std::array::from_fn(|i| bytes[at + i]))
}

fn origin(request: &[u8]) -> Option<SocketAddr> {
    let text = String::from_utf8_lossy(request).to_ascii_lowercase();
    text.lines().find_map(|line| line.strip_prefix("x-peerurls: http://")?.parse().ok())
}
