//! Passwords and certificates are read again for each new connection, so that they can be rotated. A file that
//! is half written, gone or on a hung disk never delays a heartbeat: what was last read is used.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::service::Service;
use crate::model::error::Result;
use crate::runtime::off_thread;
use crate::runtime::watched::lock;

pub(super) struct Credentials<S: Service> {
    latest: Arc<Mutex<S::Credentials>>,
    /// Held by the thread that reads, so that a hung disk ties up only one.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl<S: Service> Credentials<S> {
    /// Reads them on the caller's thread, so that a bad file is refused before anything connects.
    pub(super) fn load(service: &S) -> Result<Self> {
        Ok(Self { latest: Arc::new(Mutex::new(service.credentials()?)), reading: Arc::default() })
    }

    pub(super) async fn reload(&self, service: &Arc<S>, patience: Duration) -> S::Credentials {
        let reload = async {
            let (service, latest) = (service.clone(), self.latest.clone());
            let turn = self.reading.clone().lock_owned().await;
            off_thread(move || {
                let (fresh, _turn) = (service.credentials()?, turn);
                *lock(&latest) = fresh;
                Ok(())
            })
            .await
            .flatten()
        };
        if service.reads_files()
            && let Ok(Err(error)) = tokio::time::timeout(patience, reload).await
        {
            tracing::warn!("{error}; using what was read before");
        }
        lock(&self.latest).clone()
    }
}
