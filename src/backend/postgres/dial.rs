//! Opens one connection to one member, and logs in.

use std::error::Error as _;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};

use super::fault;
use super::login::Login;
use super::options::{Member, Server, Tls};
use super::secured::{Agreed, Secured, Socket};
use super::verifier::{self, Scrutiny};
use crate::driver::address::Endpoint;
use crate::driver::service::Fault;
use crate::driver::socket;
use crate::model::error::{Error, ErrorKind};
use crate::runtime::os;

/// The length of the message, and its code.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub(super) type Connection = tokio_postgres::Connection<Box<dyn Socket>, Secured<Box<dyn Socket>>>;

/// A failure, and whether the server may take a connection with TLS where this had none, or the reverse.
struct Failure(Fault, bool);

pub(super) async fn dial(
    server: &Server,
    login: &Login,
    member: usize,
    turn: usize,
) -> Result<(Client, Connection), Fault> {
    let ways = if server.members[member].socket().is_some() { &[false] } else { server.tls.ways };
    match (log_in(server, login, member, turn, ways[0]).await, ways.get(1)) {
        (Err(Failure(first, true)), Some(&encrypts)) => {
            let second = log_in(server, login, member, turn, encrypts).await;
            if let (Fault::Refused(why), Ok(_), false) = (&first, &second, encrypts) {
                tracing::warn!("{why}; going on without TLS, as sslmode=prefer allows");
            }
            second.map_err(|Failure(second, is_alike)| if is_alike { first } else { second })
        }
        (outcome, _) => outcome.map_err(|Failure(fault, _)| fault),
    }
}

async fn log_in(
    server: &Server,
    login: &Login,
    index: usize,
    turn: usize,
    encrypts: bool,
) -> Result<(Client, Connection), Failure> {
    let (member, password) = (&server.members[index], &login.passwords[index]);
    let (socket, agreed) = open(member, turn, login.tls.as_ref().filter(|_| encrypts), &server.tls).await?;
    let mut config = Config::new();
    config.user(&server.user).dbname(&server.database).application_name(&server.application);
    config
        .ssl_mode(SslMode::Require)
        .ssl_negotiation(SslNegotiation::Direct)
        .channel_binding(server.tls.binding);
    if let Ok(password) = password {
        config.password(password);
    }
    if let Some(settings) = &server.settings {
        config.options(settings);
    }
    config.connect_raw(socket, agreed).await.map_err(|error| {
        let cause = error.source().map(ToString::to_string).unwrap_or_default();
        match (error.source().and_then(|cause| cause.downcast_ref()), password) {
            _ if cause.starts_with("SCRAM iteration count") => {
                let why = "the role's password is hashed with over 100,000 SCRAM rounds, which fairlock does not \
                           take; set it again with a lower scram_iterations";
                Failure(denied(format!("cannot log in to {}: {why}", server.shown)), false)
            }
            (Some(error), _) => broken(member, error),
            (_, Err(remedy)) if cause == "password missing" => {
                Failure(denied(format!("{} needs a password; {remedy}", server.shown)), false)
            }
            _ if error.as_db_error().is_none() && error.source().is_some() => {
                Failure(denied(format!("cannot log in to {}: {cause}", server.shown)), false)
            }
            _ => Failure(
                fault::of(&error, &server.shown),
                error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION),
            ),
        }
    })
}

async fn open(
    member: &Member,
    turn: usize,
    connector: Option<&tokio_rustls::TlsConnector>,
    wanted: &Tls,
) -> Result<(Box<dyn Socket>, Agreed), Failure> {
    if let Some(path) = member.socket() {
        let absent =
            |error| Fault::Unknown(format!("{error}; check the directory, and that the server runs"));
        let socket = os::connect_to_socket(path).await.map_err(|error| Failure(absent(error), false))?;
        return Ok((Box::new(socket), Agreed::default()));
    }
    let failed = |error| broken(member, &error);
    let mut socket = socket::connect(&member.endpoint, turn).await.map_err(failed)?;
    let Some(connector) = connector else { return Ok((Box::new(socket), Agreed::default())) };
    socket.write_all(&TLS_REQUEST).await.map_err(failed)?;
    match socket.read_u8().await.map_err(failed)? {
        b'S' => {}
        b'N' if wanted.ways.contains(&false) => return Ok((Box::new(socket), Agreed::default())),
        b'N' => return Err(Failure(denied(format!("{member} has no TLS, which sslmode demands")), false)),
        _ => {
            return Err(Failure(
                Fault::Unknown("it does not answer as PostgreSQL; check the port".into()),
                false,
            ));
        }
    }
    let name = match socket::server_name(&Endpoint { host: member.name.clone(), ..member.endpoint }) {
        Ok(name) => name,
        Err(error) if wanted.scrutiny == Scrutiny::SignerAndName => return Err(Failure(error.into(), false)),
        // The name is not checked, and an address is not sent.
        Err(_) => socket.peer_addr().map_err(failed)?.ip().into(),
    };
    let socket = connector.connect(name, socket).await.map_err(failed)?;
    let certificate = socket.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let agreed = certificate.map(|certificate| Agreed::with(certificate)).unwrap_or_default();
    if wanted.binding == ChannelBinding::Require && !agreed.can_bind() {
        let why = format!(
            "channel_binding=require cannot be met: the certificate of {member} is signed with no hash that fairlock \
             can bind a login to; have it signed with RSA or ECDSA, and SHA-256"
        );
        return Err(Failure(denied(why), false));
    }
    Ok((Box::new(socket), agreed))
}

/// Plain text is worth a try only where libpq's handshake would surely have failed too.
fn broken(member: &Member, error: &io::Error) -> Failure {
    use rustls::AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::Error::{AlertReceived, InvalidCertificate, PeerIncompatible};

    let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) else {
        return Failure(socket::fault(&member.endpoint, error), false);
    };
    let message = match error {
        InvalidCertificate(flaw) => format!("the certificate of {member} {}", verifier::explain(flaw)),
        AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | PeerIncompatible(_) => {
            format!(
                "{member} and fairlock have no kind of TLS in common ({error}); fairlock needs TLS 1.2 or 1.3 as the \
             address allows, ECDHE with AES-GCM or ChaCha20, and a server key that is RSA (not RSA-PSS), P-256, \
             P-384, Ed25519, or with TLS 1.3 P-521"
            )
        }
        _ => format!("TLS with {member} failed ({error}); check sslcert and sslkey"),
    };
    let libpq_fails_too = matches!(error, InvalidCertificate(flaw) if verifier::openssl_refuses(flaw));
    Failure(denied(message), libpq_fails_too)
}

fn denied(message: String) -> Fault {
    Error::new(ErrorKind::Denied, message).into()
}

/// The process id that the server announced at the login. tokio-postgres gives it up only in a request to cancel,
/// which is written to memory here.
pub(super) async fn announced_process(client: &Client) -> Option<i32> {
    let (near, mut far) = tokio::io::duplex(1024);
    client.cancel_token().cancel_query_raw(near, Agreed::default()).await.ok()?;
    let _length_and_code = far.read_u64().await.ok()?;
    far.read_i32().await.ok()
}
