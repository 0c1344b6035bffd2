//! A reserved TCP port stays ours while nothing listens on it.
//!
//! It lies below the ephemeral range, so the kernel gives it to no outgoing connection. Test
//! processes keep off each other's ports by binding the UDP port of the same number: a lock that
//! ends with its process and leaves no file.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const RANGE: Range<u16> = 12_000..32_000;

/// Ports are taken in turn, since a client of an earlier test may still be calling the one that it had.
fn next_number() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..RANGE.len()).into());
    let offset = NEXT.fetch_add(1, Ordering::Relaxed) % RANGE.len();
    RANGE.start + offset as u16
}

/// A loopback port, reserved until this is dropped. Nothing listens on it at first.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        (0..1000)
            .find_map(|_| {
                let address = SocketAddr::from((Ipv4Addr::LOCALHOST, next_number()));
                let reservation = UdpSocket::bind(address).ok()?;
                let probe = TcpListener::bind(address).ok()?;
                super::process::stop_listening(&probe);
                Some(Port { address, _reservation: reservation })
            })
            .expect("no free loopback port")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
