//! Messages between processes of one machine, each whole and with any descriptors. No call blocks.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::task::Poll;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The most that the kernel takes in one message.
pub(super) const MOST_DESCRIPTORS: usize = 253;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Something open, which can be handed to another process.
pub type Descriptor = OwnedFd;

/// The other end of a channel.
#[derive(Clone, Copy)]
pub struct Peer {
    pub user: u32,
    /// It is 0 if the process is outside our PID namespace.
    pub pid: i32,
}

pub struct Channel(pub(super) OwnedFd);

impl Channel {
    pub fn connect(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Ok(Self(socket))
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[Descriptor]) -> io::Result<()> {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let bytes = serde_json::to_vec(message)?;
        net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Fails as `WouldBlock` if there is no message yet. After any other error there will be none.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut bytes = vec![0; self.next_length()?];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = || {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
        };
        past_reset(read)?;
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        Ok((serde_json::from_slice(&bytes)?, fd))
    }

    /// The next message, which stays where it is.
    pub(super) fn peek<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut bytes = vec![0; self.next_length()?];
        past_reset(|| net::recv(&self.0, &mut bytes[..], RecvFlags::PEEK))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    fn next_length(&self) -> io::Result<usize> {
        let (_, length) =
            past_reset(|| net::recv(&self.0, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC))?;
        Ok(length)
    }

    pub fn peer(&self) -> Option<Peer> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        let (fd, out) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `out` points to a live `ucred` of `size` bytes.
        let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) };
        (result == 0).then_some(Peer { user: peer.uid, pid: peer.pid })
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Channel {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// A channel on a Tokio runtime.
pub struct Link(AsyncFd<Channel>);

impl Link {
    pub fn new(channel: Channel) -> io::Result<Self> {
        readable(channel).map(Self)
    }

    pub fn connect(name: &str) -> io::Result<Self> {
        Self::new(Channel::connect(name)?)
    }

    pub fn channel(&self) -> &Channel {
        self.0.get_ref()
    }

    /// Returns whether it was sent. It is not if the peer has gone, or has hundreds of messages unread.
    pub fn send(&self, message: &impl Serialize) -> bool {
        self.channel().send(message, &[]).is_ok()
    }

    /// The next message, or `None` once the peer has gone. Cancel safe.
    pub async fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        self.receive_with_descriptor().await.map(|(message, _)| message)
    }

    pub async fn receive_with_descriptor<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        self.0.async_io(Interest::READABLE, Channel::receive).await.ok()
    }

    /// What [`Self::receive`] would give now, even if the runtime has not noticed it yet.
    pub fn try_receive<T: DeserializeOwned>(&self) -> Poll<Option<T>> {
        match self.channel().receive() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            received => Poll::Ready(received.ok().map(|(message, _)| message)),
        }
    }

    /// Whether the peer has hung up, even if the runtime has not noticed it yet.
    pub fn is_abandoned(&self) -> bool {
        is_ready(self.channel(), PollFlags::RDHUP)
    }

    /// The link stays open for as long as this does.
    pub fn copy(&self) -> io::Result<Descriptor> {
        self.channel().0.try_clone()
    }

    /// The peer reads the end of the stream, and can still be seen to leave.
    pub fn hang_up(&self) {
        let _ = net::shutdown(self.channel(), net::Shutdown::Write);
    }
}

/// Listens in the abstract namespace, so nothing is left behind however the process ends.
pub struct Listener(AsyncFd<OwnedFd>);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        readable(socket).map(Self)
    }

    /// Cancel safe.
    pub async fn accept(&self) -> io::Result<Link> {
        let socket =
            self.0.async_io(Interest::READABLE, |socket| Ok(net::accept_with(socket, FLAGS)?)).await?;
        Link::new(Channel(socket))
    }
}

/// Whether one of these events, or a hang-up, has come. It does not wait.
pub(super) fn is_ready(descriptor: impl AsFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(&descriptor, events)], Some(&Timespec::default())) == Ok(1)
}

/// Registers a type that owns its descriptor with the runtime.
pub(super) fn readable<T: AsRawFd + 'static>(owner: T) -> io::Result<AsyncFd<T>> {
    watched(owner, Interest::READABLE)
}

pub(super) fn watched<T: AsRawFd + 'static>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: each type that is given here holds one `OwnedFd`, and never replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}

/// A peer that left our messages unread causes one reset, ahead of those that it sent.
fn past_reset<T>(mut read: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    read().or_else(|error| if error == Errno::CONNRESET { read() } else { Err(error) })
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}
