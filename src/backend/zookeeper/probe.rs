//! Why no session was had. A server that will not give one just hangs up, so each is asked how it is.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::wire::Route;
use crate::driver::address::{Cluster, Endpoint};
use crate::driver::tls;
use crate::model::error::Result;

const PATIENCE: Duration = Duration::from_secs(1);

/// What is wrong with each server. Fails if TLS was refused and no server is left to hope for.
pub(super) async fn explain(cluster: &Cluster, route: &Route) -> Result<String> {
    let probes = cluster.endpoints.iter().map(|endpoint| async {
        let answer = tokio::time::timeout(PATIENCE, ask(route, endpoint)).await;
        answer.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    });
    let answers = join_all(probes).await;
    if !answers.iter().any(|answer| answer.as_ref().is_ok_and(|text| !text.is_empty())) {
        let errors = answers.iter().filter_map(|answer| answer.as_ref().err()?.get_ref()?.downcast_ref());
        if let Some(refusal) = errors.filter_map(|error| tls::refusal(&cluster.to_string(), error)).next() {
            return Err(refusal);
        }
    }
    let causes: Vec<_> = answers.iter().map(|answer| describe(answer, cluster.tls.is_some())).collect();
    if causes.iter().all(|cause| *cause == causes[0]) {
        return Ok(causes[0].clone());
    }
    let each: Vec<_> = cluster.endpoints.iter().zip(causes).map(|(at, why)| format!("{at}: {why}")).collect();
    Ok(each.join(". "))
}

/// `srvr` is the one four-letter word that servers answer by default.
async fn ask(route: &Route, member: &Endpoint) -> io::Result<Vec<u8>> {
    let mut stream = route.open(member).await?;
    // A server that has already hung up may have said why, so read even if this fails.
    let _ = stream.write_all(b"srvr\n").await;
    let mut answer = Vec::with_capacity(256);
    stream.read_buf(&mut answer).await?;
    Ok(answer)
}

fn describe(answer: &io::Result<Vec<u8>>, tls: bool) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, TimedOut, UnexpectedEof};
    const TLS_ALERT: u8 = 21;
    let hung_up = || {
        let other = if tls { "the port does not speak TLS" } else { "the port needs zks://" };
        format!(
            "the server closes the connection at once; this host may have used up its maxClientCnxns (60 by \
             default), or {other}"
        )
    };
    match answer.as_deref() {
        Ok([]) => hung_up(),
        Ok([TLS_ALERT, ..]) => "the port speaks TLS; write zks://".into(),
        Ok(text) if text.starts_with(b"This ZooKeeper instance is not") => {
            "the server is not serving; it may be starting, or have no quorum".into()
        }
        Ok(text) if text.starts_with(b"Zookeeper version") || text.starts_with(b"srvr is not") => {
            "the server runs but gave no session; see its log".into()
        }
        Ok(_) => "what answers is not ZooKeeper; check the port".into(),
        Err(error) => match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => hung_up(),
            ConnectionRefused => "connection refused; check the port, and that the server runs".into(),
            NotFound => "no such host; check its name".into(),
            TimedOut => "no answer; check the servers and the network".into(),
            _ => error.to_string(),
        },
    }
}
