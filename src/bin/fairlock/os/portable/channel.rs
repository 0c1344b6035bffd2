//! Links between runs need Linux. None can be made here, so the code that would use one never runs.

use std::io;
use std::task::Poll;

#[cfg(unix)]
pub type Descriptor = std::os::fd::OwnedFd;
#[cfg(windows)]
pub type Descriptor = std::os::windows::io::OwnedHandle;

pub struct Peer {
    pub user: u32,
    pub pid: i32,
}

pub enum Channel {}

impl Channel {
    pub fn send<T>(&self, _: &T, _: &[Descriptor]) -> io::Result<()> {
        match *self {}
    }

    pub fn peer(&self) -> Option<Peer> {
        match *self {}
    }
}

pub struct Link(Channel);

impl Link {
    pub fn connect(_name: &str) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn channel(&self) -> &Channel {
        &self.0
    }

    pub fn send<T>(&self, _: &T) -> bool {
        match self.0 {}
    }

    pub async fn receive<T>(&self) -> Option<T> {
        match self.0 {}
    }

    pub async fn receive_with_descriptor<T>(&self) -> Option<(T, Option<Descriptor>)> {
        match self.0 {}
    }

    pub fn try_receive<T>(&self) -> Poll<Option<T>> {
        match self.0 {}
    }

    pub fn is_abandoned(&self) -> bool {
        match self.0 {}
    }

    pub fn copy(&self) -> io::Result<Descriptor> {
        match self.0 {}
    }

    pub fn hang_up(&self) {
        match self.0 {}
    }
}

/// Nobody comes.
pub struct Listener;

impl Listener {
    pub fn bind(_name: &str) -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn accept(&self) -> io::Result<Link> {
        std::future::pending().await
    }
}
