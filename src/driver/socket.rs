//! A connection to one member of a cluster.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::address::Endpoint;
use super::service::Fault;
use super::tls;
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

/// What it means that a connection to `member` has failed so.
pub(crate) fn fault(member: &Endpoint, error: &io::Error) -> Fault {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    match (cause.and_then(|cause| tls::refusal(&member.to_string(), cause)), error.kind()) {
        (Some(refusal), _) => Fault::Refused(refusal),
        (_, io::ErrorKind::ConnectionRefused) => {
            Fault::Unknown("connection refused; check the port, and that the server runs".into())
        }
        (_, io::ErrorKind::NotFound) => Fault::Unknown("no such host; check its name".into()),
        _ => Fault::Unknown(error.to_string()),
    }
}
