//! A ticket that may stand, and that etcd would not let us find or delete.
//!
//! It never costs another ticket its session. We keep trying to delete it, and once no other ticket needs the
//! session, that ends and takes the orphan with it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::proto::{Revoke, Txn};
use super::session::Shared;
use crate::runtime::watched::lock;

const PACE: Duration = Duration::from_millis(500);
/// The lease runs out by itself if it is not revoked in this time.
const REVOKE_PATIENCE: Duration = Duration::from_secs(2);

/// `delete` removes the ticket. `unsettled` is its key, if the put that makes it may yet be applied.
pub(super) fn leave(shared: &Arc<Shared>, delete: Txn, mut unsettled: Option<Bytes>) {
    let kept = shared.clone();
    shared.store.settings.runtime.spawn(Box::pin(async move {
        let Shared { store, joiner, own, .. } = &*kept;
        while store.while_live(sleep(PACE)).await.is_ok() {
            if let Some(key) = &unsettled
                && joiner.settle(store, key).await.is_ok()
            {
                unsettled = None;
            }
            if store.call(&delete).await.is_ok() && unsettled.is_none() {
                return;
            }
            if lock(own).is_empty() && store.lease.ending().is_none() {
                store.lease.expire();
                let _ = timeout(REVOKE_PATIENCE, store.send(&Revoke { id: store.lease_id })).await;
            }
        }
    }));
}
