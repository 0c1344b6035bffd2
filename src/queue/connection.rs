//! How a client stands with its service.

use std::pin::pin;

use futures_util::future::select_all;

use super::sessions::Sessions;

/// How a [`Client`](crate::Client) stands with its service. It is for health checks and dashboards: only a
/// [`Guard`](crate::Guard) can say whether a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionState {
    /// It has no session: none was needed yet, or the last has ended. The next request opens one.
    NoSession,
    /// The service answers.
    Connected,
    /// A session has lost its server or gets no answer, and is trying the others. Its tickets may still stand.
    Reconnecting,
    /// The client was closed, or inherited across `fork`.
    Closed,
}

impl Sessions {
    pub(crate) fn connection_state(&self) -> ConnectionState {
        if self.check_open().is_err() {
            return ConnectionState::Closed;
        }
        match self.live().iter().map(|handle| handle.session.lease().is_connected()).min() {
            None => ConnectionState::NoSession,
            Some(true) => ConnectionState::Connected,
            Some(false) => ConnectionState::Reconnecting,
        }
    }

    /// Works on any executor.
    pub(crate) async fn connection_changed(&self, from: ConnectionState) -> ConnectionState {
        while self.check_open().is_ok() {
            // All that could change is listened to before the state is read.
            let opened = pin!(self.opened.notified());
            let leases = self.live().into_iter().map(|handle| handle.session.lease().clone());
            let changes = Vec::from_iter(leases.map(|lease| {
                let was_up = lease.is_connected();
                Box::pin(async move { lease.connection_changed(was_up).await })
            }));
            match self.connection_state() {
                state if state != from => return state,
                _ => tokio::select! {
                    biased;
                    _ = self.closed() => {}
                    () = opened => {}
                    _ = async { select_all(changes).await }, if !changes.is_empty() => {}
                },
            }
        }
        if from == ConnectionState::Closed { std::future::pending().await } else { ConnectionState::Closed }
    }
}
