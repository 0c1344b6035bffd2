//! The lease counts on the timeout that the session was first granted.
//!
//! Each reconnect negotiates the timeout again, and the client library keeps both the outcome and the member
//! to itself. So a session that has reconnected is replaced if it has no tickets. Otherwise every member is
//! asked what it would grant, beside the heartbeat, which a silent member must not hold up.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use zookeeper_client as zk;

use super::connection::Connection;
use super::dial::Dialer;
use crate::error::{Error, ErrorKind};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Ends the session when its timeout may have been cut. Returns only once the session is over.
pub(super) async fn guard(connection: &Connection, dialer: &Dialer, ttl: Duration) {
    let mut states = connection.states();
    let mut unchecked = false;
    loop {
        tokio::select! {
            biased;
            state = states.changed() => {
                if state.is_terminated() {
                    connection.end(state);
                    return;
                }
                unchecked = state == zk::SessionState::SyncConnected;
                if unchecked && !connection.has_tickets() {
                    connection.lease.expire();
                    return;
                }
            }
            shorter = find_shorter(dialer, ttl), if unchecked => {
                unchecked = false;
                if let Some((member, granted)) = shorter {
                    let message = format!(
                        "the ZooKeeper member {member} now grants a timeout of {granted:?}, not this session's \
                         {ttl:?}; give all members the same maxSessionTimeout, and do not lower it while locks \
                         are held"
                    );
                    tracing::warn!("ending the session: {message}");
                    return connection.end_early(Error::new(ErrorKind::Lost, message), granted);
                }
            }
        }
    }
}

/// A member that grants less than `ttl`, and what it grants. Asks until some member has answered.
async fn find_shorter(dialer: &Dialer, ttl: Duration) -> Option<(String, Duration)> {
    let mut pause = FIRST_PAUSE;
    loop {
        let ask = |member| async move { Some((member, dialer.granted_by(member, ttl).await?)) };
        let mut answers: FuturesUnordered<_> = dialer.members().iter().map(ask).collect();
        let mut answered = false;
        while let Some(answer) = answers.next().await {
            match answer {
                Some((member, granted)) if granted < ttl => return Some((member.to_string(), granted)),
                answer => answered |= answer.is_some(),
            }
        }
        if answered {
            return None;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
