//! Sockets and files on Windows.

use std::io;
pub use std::net::TcpStream as Socket;
use std::net::{Ipv4Addr, TcpListener};
use std::os::windows::io::AsRawSocket;
use std::path::PathBuf;

use fairlock::{FileGuard, FileLock};

/// Event loops can wait on nothing but a socket of the network.
pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let ours = Socket::connect(listener.local_addr()?)?;
    ours.set_nodelay(true)?;
    loop {
        // Another program may have come first.
        let (accepted, peer) = listener.accept()?;
        if peer == ours.local_addr()? {
            return Ok((accepted, ours));
        }
    }
}

pub fn number_of(socket: &Socket) -> i64 {
    socket.as_raw_socket().cast_signed()
}

/// A handle is none of Python's descriptors.
pub fn descriptor_of(_: &FileGuard) -> Option<i32> {
    None
}

/// Files have no modes.
pub fn file_lock(path: PathBuf, _mode: Option<u32>) -> FileLock {
    FileLock::new(path)
}
