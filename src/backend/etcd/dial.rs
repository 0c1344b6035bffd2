//! Opens one HTTP/2 connection to one member. It is never reopened: the driver chooses the next member.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::Channel;

use crate::driver::address::{Endpoint, TlsFiles};
use crate::driver::service::Fault;
use crate::driver::{socket, tls};
use crate::model::error::Result;

/// How long to listen for a refusal of our certificate. etcd greets at once, but a proxy may not.
const GREETING_PATIENCE: Duration = Duration::from_millis(250);

pub(super) fn tls_connector(files: &TlsFiles) -> Result<TlsConnector> {
    let mut config = tls::client_config(files)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

pub(super) async fn dial(
    endpoint: &Endpoint,
    turn: usize,
    tls: Option<&TlsConnector>,
) -> Result<Channel, Fault> {
    let failed = |error| socket::fault(endpoint, &error);
    let socket = socket::connect(endpoint, turn).await.map_err(failed)?;
    let Some(tls) = tls else { return speak_http2(format!("http://{endpoint}"), socket).await };
    let mut socket = tls.connect(socket::server_name(endpoint)?, socket).await.map_err(failed)?;
    // TLS 1.3 refuses a client after the handshake, and the HTTP/2 layer would blur the reason.
    if let Ok(Err(error)) = timeout(GREETING_PATIENCE, socket.fill_buf()).await {
        return Err(failed(error));
    }
    speak_http2(format!("https://{endpoint}"), socket).await
}

async fn speak_http2<S>(url: String, socket: S) -> Result<Channel, Fault>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut socket = Some(TokioIo::new(socket));
    let once = tower::service_fn(move |_: http::Uri| {
        std::future::ready(socket.take().ok_or_else(|| io::Error::other("the connection was closed")))
    });
    let unsure = |error: tonic::transport::Error| Fault::Unknown(error.to_string());
    let endpoint = tonic::transport::Endpoint::from_shared(url).map_err(unsure)?;
    endpoint.connect_with_connector(once).await.map_err(unsure)
}
