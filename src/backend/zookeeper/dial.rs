//! Getting a session. What trying again cannot mend fails at once; the rest is tried until time is up.

use std::time::Duration;

use base64::Engine;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, sleep_until};
use zookeeper_client as zk;

use super::probe;
use crate::address::{Auth, Cluster, Endpoint, TlsFiles};
use crate::backend::tls;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, Moment};

/// The client library gives a handshake two fifths of the TTL that it asks for.
const SHORTEST_TTL: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Dialer {
    cluster: Cluster,
    auth: Auth,
}

impl Dialer {
    pub(super) fn new(cluster: Cluster, auth: Auth) -> Result<Self> {
        let dialer = Self { cluster, auth };
        dialer.connector()?;
        Ok(dialer)
    }

    /// A new session, and a time from before the server began to count its timeout.
    pub(super) async fn dial(
        &self,
        host: &dyn Host,
        ttl: Duration,
        patience: Duration,
    ) -> Result<(zk::Client, Moment)> {
        let mut cause = String::from("no answer; check the servers and the network");
        let dialled = tokio::time::timeout(patience, self.keep_dialling(host, ttl, &mut cause)).await;
        dialled.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unreachable, format!("cannot reach {}: {cause}", self.cluster)))
        })
    }

    async fn keep_dialling(
        &self,
        host: &dyn Host,
        ttl: Duration,
        cause: &mut String,
    ) -> Result<(zk::Client, Moment)> {
        let ttl = ttl.max(SHORTEST_TTL);
        let connector = self.connector_for(ttl)?;
        let endpoints: Vec<_> = self.members().iter().map(|member| self.url(member)).collect();
        let mut pause = FIRST_PAUSE;
        loop {
            let since = host.now();
            match connector.clone().connect(&endpoints.join(",")).await {
                Ok(client) => return Ok((client, since)),
                Err(zk::Error::AuthFailed) => return Err(login_refused(&self.cluster.to_string())),
                Err(zk::Error::BadArguments(why)) => {
                    return Err(Error::invalid(format!("cannot use {}: {why}", self.cluster)));
                }
                Err(_) => {}
            }
            let next = Instant::now() + pause;
            *cause = probe::explain(&self.cluster).await?;
            sleep_until(next).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub(super) fn members(&self) -> &[Endpoint] {
        &self.cluster.endpoints
    }

    /// The timeout that `member` grants for `ttl`, if it answers. The session that shows it is closed at once.
    pub(super) async fn granted_by(&self, member: &Endpoint, ttl: Duration) -> Option<Duration> {
        let client = self.connector_for(ttl).ok()?.connect(&self.url(member)).await.ok()?;
        Some(client.session_timeout())
    }

    fn url(&self, member: &Endpoint) -> String {
        format!("{}://{member}", if self.cluster.tls.is_some() { "tcp+tls" } else { "tcp" })
    }

    fn connector_for(&self, ttl: Duration) -> Result<zk::Connector> {
        Ok(self.connector()?.with_session_timeout(ttl).with_connection_timeout(silence_limit(ttl)))
    }

    /// Reads the password and the certificates anew, so that each session gets the current ones.
    fn connector(&self) -> Result<zk::Connector> {
        let mut connector = zk::Client::connector().with_fail_eagerly();
        if let Some(files) = &self.cluster.tls {
            // The client library panics on such a name.
            if let Some(at) =
                self.cluster.endpoints.iter().find(|at| ServerName::try_from(&*at.host).is_err())
            {
                return Err(Error::invalid(format!("no certificate can name the host {:?}", at.host)));
            }
            connector = connector.with_tls(tls_options(files)?);
        }
        let Some(user) = &self.cluster.user else { return Ok(connector) };
        let Some(password) = &self.cluster.password else {
            let message = format!("the user {user:?} has no password; add ?password_file= or ?password_env=");
            return Err(Error::invalid(message));
        };
        let password = password.reveal()?;
        match self.auth {
            Auth::Digest if user.contains(':') => Err(Error::invalid("a digest user cannot have a colon")),
            Auth::Digest => Ok(connector.with_auth("digest", format!("{user}:{password}").as_bytes())),
            Auth::Sasl => Ok(connector.with_sasl(zk::SaslOptions::digest_md5(user.clone(), password))),
        }
    }
}

/// How long a server may be silent before we try another. A frozen member can be picked a second time,
/// and both waits must fit in what a holder has left of its lease, less the quarter that it needs to stop.
///
/// The client library ignores a limit above three fifths of the granted TTL. So it never reports a TTL
/// other than the granted one, though it takes the greater of the two.
fn silence_limit(ttl: Duration) -> Duration {
    (ttl / 11).clamp(Duration::from_secs(1), Duration::from_secs(5))
}

pub(super) fn login_refused(address: &str) -> Error {
    let message = format!("{address} refused the login; check the user, the password and ?auth=digest|sasl");
    Error::new(ErrorKind::Denied, message)
}

fn tls_options(files: &TlsFiles) -> Result<zk::TlsOptions> {
    // This gives the better errors, and the probe depends on it.
    tls::client_config(files)?;
    // The client library uses the process's provider, and panics if there are two to choose from.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let as_pem = |certificate: &[u8]| {
        let text = base64::engine::general_purpose::STANDARD.encode(certificate);
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
    };
    let roots: String = tls::trusted(files)?.iter().map(|certificate| as_pem(certificate)).collect();
    let options = zk::TlsOptions::new()
        .with_pem_ca(&roots)
        .map_err(|error| Error::invalid(format!("cannot use the certificate authority: {error}")))?;
    let Some((cert, key)) = &files.identity else { return Ok(options) };
    let (cert_pem, key_pem) = (tls::read(cert)?, tls::read(key)?);
    // The parser's own error may quote the key.
    options
        .with_pem_identity(&String::from_utf8_lossy(&cert_pem), &String::from_utf8_lossy(&key_pem))
        .map_err(|_| Error::invalid(format!("cannot use the key {key:?} with {cert:?}")))
}
