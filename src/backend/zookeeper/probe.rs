//! Why no session was had. A server that will not give one just hangs up, so it is asked how it is.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::wire::{Route, Socket};
use crate::driver::address::Endpoint;
use crate::driver::service::Fault;
use crate::driver::socket;

/// How long a full server may take to hang up on a client that says nothing.
const HANG_UP_PATIENCE: Duration = Duration::from_millis(50);
const TLS_ALERT: u8 = 21;

pub(super) async fn explain(route: &Route, member: &Endpoint, turn: usize) -> Fault {
    let fault = async {
        let mut plain = socket::connect(member, turn).await?;
        if let Ok(Ok(0) | Err(_)) = timeout(HANG_UP_PATIENCE, plain.peek(&mut [0])).await {
            let full = "the server closes the connection at once; this host may have used up its maxClientCnxns (60 \
                        by default)";
            return Ok(Fault::Passing(full.into()));
        }
        if route.tls.is_none() {
            return Ok(describe(&ask(&mut plain).await?, "the port needs zks://"));
        }
        drop(plain);
        Ok(describe(&ask(&mut route.open(member, turn).await?).await?, "it may want a client certificate"))
    };
    fault.await.unwrap_or_else(|error: io::Error| match error.kind() {
        _ if !is_hang_up(&error) => socket::fault(member, &error),
        _ if route.tls.is_some() => describe(&[], "the port does not speak TLS"),
        _ => describe(&[], "the port needs zks://"),
    })
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// `srvr` is the one four-letter word that servers answer by default.
async fn ask(stream: &mut impl Socket) -> io::Result<Vec<u8>> {
    // A server that has already hung up may have said why, so read even if this fails.
    let _ = stream.write_all(b"srvr\n").await;
    let mut answer = Vec::with_capacity(1024);
    stream.read_buf(&mut answer).await?;
    Ok(answer)
}

fn describe(answer: &[u8], if_silent: &str) -> Fault {
    let text = String::from_utf8_lossy(answer);
    match answer {
        [] => Fault::Unknown(format!("the server hangs up; {if_silent}, or maxClientCnxns is used up")),
        [TLS_ALERT, ..] => Fault::Unknown("the port speaks TLS; write zks://".into()),
        _ if text.starts_with("This ZooKeeper instance is not") => {
            Fault::Passing("the server is not serving; it may be starting, or have no quorum".into())
        }
        _ if text.to_lowercase().contains("read-only") => {
            Fault::Passing("the server is read-only, as it has no quorum".into())
        }
        _ if text.starts_with("Zookeeper version") || text.starts_with("srvr is not") => {
            Fault::Passing("the server runs but gave no session; see its log".into())
        }
        _ => Fault::Unknown("what answers is not ZooKeeper; check the port".into()),
    }
}
