//! Getting a session. What trying again cannot mend fails at once; the rest is tried until time is up.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::options::Auth;
use super::probe;
use super::wire::{Code, Greeting, Login, Route, silence_limit};
use crate::driver::address::Cluster;
use crate::driver::{socket, tls};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::{Moment, Runtime};

/// Any less would leave a member too little time to answer.
const SHORTEST_TTL: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Dialer {
    cluster: Cluster,
    auth: Auth,
}

/// A new session.
pub(super) struct Dialled {
    pub(super) route: Route,
    pub(super) greeting: Greeting,
    /// A time from before the server began to count its timeout.
    pub(super) since: Moment,
}

impl Dialer {
    pub(super) fn new(cluster: Cluster, auth: Auth) -> Result<Self> {
        let dialer = Self { cluster, auth };
        dialer.route()?;
        Ok(dialer)
    }

    pub(super) async fn dial(
        &self,
        runtime: &dyn Runtime,
        ttl: Duration,
        patience: Duration,
    ) -> Result<Dialled> {
        let mut cause = String::from("no answer; check the servers and the network");
        let dialled = tokio::time::timeout(patience, self.keep_dialling(runtime, ttl, &mut cause)).await;
        dialled.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unreachable, format!("cannot reach {}: {cause}", self.cluster)))
        })
    }

    async fn keep_dialling(
        &self,
        runtime: &dyn Runtime,
        ttl: Duration,
        cause: &mut String,
    ) -> Result<Dialled> {
        let (mut route, ttl, mut pause) = (self.route()?, ttl.max(SHORTEST_TTL), FIRST_PAUSE);
        loop {
            for _ in 0..route.members.len() {
                let since = runtime.now();
                match route.begin(ttl, silence_limit(ttl)).await {
                    Ok(greeting) => return Ok(Dialled { route, greeting, since }),
                    Err(Code::AUTH_FAILED) => return Err(login_refused(&self.cluster.to_string())),
                    Err(_) => {}
                }
            }
            let next = Instant::now() + pause;
            *cause = probe::explain(&self.cluster, &route).await?;
            sleep_until(next).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Reads the password and the certificates anew, so that each session gets the current ones.
    fn route(&self) -> Result<Route> {
        let members = self.cluster.endpoints.clone();
        let tls = self.cluster.tls.as_ref().map(|files| {
            members.iter().try_for_each(|member| socket::server_name(member).map(drop))?;
            tls::client_config(files).map(|config| Arc::new(config).into())
        });
        let (tls, login) = (tls.transpose()?, self.login()?);
        // Clients spread over the members.
        let turn = usize::from(uuid::Uuid::new_v4().as_fields().1);
        Ok(Route { members, tls, login, turn })
    }

    fn login(&self) -> Result<Option<Login>> {
        let Some(user) = self.cluster.user.clone() else { return Ok(None) };
        let Some(password) = &self.cluster.password else {
            let message = format!("the user {user:?} has no password; add ?password_file= or ?password_env=");
            return Err(Error::invalid(message));
        };
        let password = password.reveal()?;
        match self.auth {
            Auth::Digest if user.contains(':') => Err(Error::invalid("a digest user cannot have a colon")),
            Auth::Digest => Ok(Some(Login::Digest { user, password })),
            Auth::Sasl => Ok(Some(Login::Sasl { user, password })),
        }
    }
}

pub(super) fn login_refused(address: &str) -> Error {
    let message = format!("{address} refused the login; check the user, the password and ?auth=digest|sasl");
    Error::new(ErrorKind::Denied, message)
}
