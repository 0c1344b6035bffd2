//! A connection to one member of a cluster.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use crate::driver::address::Endpoint;
use crate::model::error::{Error, Result};
use crate::runtime::off_thread;

/// `turn` chooses the first address to try, since one host name may stand for several members.
pub(crate) async fn connect(member: &Endpoint, turn: usize) -> io::Result<TcpStream> {
    let (host, port) = (member.host.clone(), member.port);
    let is_number = host.parse::<IpAddr>().is_ok();
    let look_up = move || (&*host, port).to_socket_addrs();
    let found = if is_number { look_up() } else { off_thread(look_up).await.map_err(io::Error::other)? };
    let mut addresses = Vec::from_iter(found.map_err(|why| io::Error::new(io::ErrorKind::NotFound, why))?);
    let first = turn % addresses.len().max(1);
    addresses.rotate_left(first);
    let socket = TcpStream::connect(&*addresses).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// What the member's certificate must name.
pub(crate) fn server_name(member: &Endpoint) -> Result<ServerName<'static>> {
    ServerName::try_from(member.host.clone())
        .map_err(|_| Error::invalid(format!("no certificate can name the host {:?}", member.host)))
}
