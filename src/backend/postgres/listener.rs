//! The second connection of an address with `listen`. It only hastens wake-ups, so its failure ends nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::call::Call;
use super::link::Link;
use super::wire::{Target, Wire};
use super::{site, statements};
use crate::driver::service::Fault;
use crate::runtime::Runtime;

/// Between two checks of a connection, and the longest that one may take.
const PERIOD: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(500);
/// How long a notification may take to come.
const ECHO_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Listener<'a> {
    pub(super) runtime: &'a Arc<dyn Runtime>,
    /// The session's own connection, to a pooler.
    pub(super) link: &'a Link,
    pub(super) target: Target<'a>,
}

/// Why a connection that works is not kept.
enum Unfit {
    Crowded,
    Deaf,
}

impl Listener<'_> {
    pub(super) async fn keep(&self) -> Infallible {
        let count = self.target.server.members.len();
        let mut failures = 0;
        loop {
            let cause = match self.listen(failures % count, failures / count).await {
                Ok(Unfit::Crowded) => {
                    sleep(2 * PERIOD).await;
                    continue;
                }
                Ok(Unfit::Deaf) => {
                    self.warn("it is a pooler that passes no notifications on; name the server itself");
                    // Each try leaves a LISTEN on one of its connections.
                    return std::future::pending().await;
                }
                Err(Fault::Unknown(cause) | Fault::Passing(cause)) => cause,
                Err(Fault::Refused(error)) => error.to_string(),
                Err(Fault::Expired) => "it is another database than the pooler's".into(),
            };
            failures += 1;
            if failures == count {
                self.warn(&cause);
            }
            sleep(PAUSE * (failures / count).min(10) as u32).await;
        }
    }

    fn warn(&self, cause: &str) {
        tracing::warn!(
            cause,
            "cannot listen at {}, so wake-ups may be late: {cause}",
            self.target.server.shown
        );
    }

    async fn listen(&self, member: usize, turn: usize) -> Result<Unfit, Fault> {
        let state = &self.link.state;
        let wire = in_time(Wire::open(self.runtime, self.target, member, turn)).await?;
        let site = in_time(site::survey(&wire)).await?;
        // Only the server that has our session in this era passes.
        let read_own = Call::to("read_own").by(state.era(), state.session);
        match in_time(wire.query(read_own.clone())).await {
            Err(Fault::Passing(_)) => return Err(Fault::Expired),
            outcome => outcome?,
        };
        if in_time(site::is_crowded(&wire)).await? {
            return Ok(Unfit::Crowded);
        }
        in_time(wire.execute(&statements::listen(state.session))).await?;
        if !site.is_direct && !self.hears_echo(&wire).await? {
            return Ok(Unfit::Deaf);
        }
        let _listening = state.news.listening();
        let checking = async {
            loop {
                sleep(PERIOD).await;
                in_time(wire.query(read_own.clone())).await?;
            }
        };
        let hearing = async {
            loop {
                state.news.heed(&wire.hear(state.session).await?, self.runtime.now());
            }
        };
        tokio::select! {
            failed = hearing => failed,
            failed = checking => failed,
        }
    }

    /// Some proxies change the process id and still give each client its own server. Only through such a one does a
    /// notification reach a connection that has no request under way.
    async fn hears_echo(&self, wire: &Wire) -> Result<bool, Fault> {
        let session = self.link.state.session;
        self.link.send(&statements::notify(session)).await?;
        Ok(timeout(ECHO_PATIENCE, wire.hear(session)).await.ok().transpose()?.is_some())
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    timeout(PERIOD, work).await.map_err(|_| Fault::Unknown("no answer".into()))?
}
