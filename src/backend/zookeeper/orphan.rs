//! A ticket that may stand, and that the server would not let us find or delete.
//!
//! It goes with its session once no other ticket needs that. One of those may be waiting behind it, so until
//! then we keep trying to delete it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::connection::{Connection, Tenancy};
use super::wire::{Code, Delete};
use super::{join, strays};

const PACE: Duration = Duration::from_millis(500);

pub(super) enum Orphan {
    At(String),
    /// Whatever an unanswered create made.
    Unfound {
        lock: String,
        prefix: String,
    },
}

impl Orphan {
    /// Call it while the ticket's tenancy lasts, since the end of that may have to end the session.
    pub(super) fn leave(self, tenancy: &Tenancy) {
        let connection = tenancy.0.clone();
        connection.orphans.fetch_add(1, Ordering::Relaxed);
        tenancy.0.runtime.spawn(Box::pin(async move {
            while tokio::time::timeout(PACE, connection.lease.ended()).await.is_err() {
                if self.delete(&connection).await {
                    connection.orphans.fetch_sub(1, Ordering::Relaxed);
                    return;
                }
            }
        }));
    }

    /// Returns whether the ticket needs no further try.
    async fn delete(&self, connection: &Arc<Connection>) -> bool {
        let path = &*match self {
            Self::At(path) => path.clone(),
            Self::Unfound { lock, prefix } => match join::find(connection, lock, prefix).await {
                Ok(Some(made)) => format!("{lock}/{}", made.id),
                Ok(None) => {
                    strays::expect(connection, lock, prefix.clone());
                    return true;
                }
                Err(_) => return false,
            },
        };
        matches!(connection.call(&Delete(path)).await, Ok(Ok(()) | Err(Code::NO_NODE)))
    }
}
