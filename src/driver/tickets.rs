//! No ticket outlives its use: not one whose create got no answer, nor one that the service would not delete.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::connection::{Connection, Health};
use super::service::{Fault, Service};
use super::session::Driver;
use crate::model::error::Result;
use crate::runtime::watched::lock;
use crate::store::Join;

const ORPHAN_PACE: Duration = Duration::from_millis(500);

/// A ticket's use of its session, from before it is made until it is deleted.
pub(crate) struct Tenancy<S: Service> {
    driver: Arc<Driver<S>>,
    weight: usize,
}

impl<S: Service> Drop for Tenancy<S> {
    fn drop(&mut self) {
        let (count, weight) = &mut *lock(&self.driver.tenancies);
        (*count, *weight) = (*count - 1, *weight - self.weight);
    }
}

impl<S: Service> Driver<S> {
    /// `weight` is for a service that limits what one session may own.
    pub(crate) fn tenancy(self: &Arc<Self>, weight: usize) -> Tenancy<S> {
        let (count, total) = &mut *lock(&self.tenancies);
        (*count, *total) = (*count + 1, *total + weight);
        Tenancy { driver: self.clone(), weight }
    }

    pub(crate) fn tickets(&self) -> usize {
        lock(&self.tenancies).0
    }

    pub(crate) fn weight(&self) -> usize {
        lock(&self.tenancies).1
    }

    /// One try to make a ticket, under a tenancy and with an id that no other try has. `None` means that it
    /// made nothing.
    ///
    /// If `create` gets no answer, `settle` finds the ticket, or else sees to it that none will stand. If that
    /// is refused, `undo` is left to delete whatever was made.
    pub(crate) async fn create<T, C, F, U>(
        self: &Arc<Self>,
        join: &Join<'_>,
        create: impl FnOnce(Arc<Connection<S>>) -> C,
        settle: impl FnOnce() -> F,
        undo: impl Fn() -> U + Send + 'static,
    ) -> Result<Option<T>>
    where
        C: Future<Output = Result<T, Fault>>,
        F: Future<Output = Result<Option<T>>>,
        U: Future<Output = Result<()>> + Send,
    {
        join.is_sent.store(false, Ordering::Relaxed);
        let ready = async {
            let turn = self.joins.acquire().await;
            loop {
                let connection = self.connection().await;
                connection.health.when(|health| *health != Health::Silent).await;
                if connection.health() == Health::Good {
                    return turn;
                }
            }
        };
        let _turn = self.while_live(ready).await?;
        join.is_sent.store(true, Ordering::Relaxed);
        // Boxed, so that a join that waits for its turn is small.
        match Box::pin(self.attempt(create)).await? {
            Some(made) => Ok(Some(made)),
            None => Box::pin(settle()).await.inspect_err(|_| self.leave_orphan(undo)),
        }
    }

    /// Takes over a ticket that may stand, and that the service would not let us find or delete.
    ///
    /// Other tickets of the session may wait behind it, so we keep trying to `delete` it. Once none needs the
    /// session, that is closed and takes the orphan with it.
    pub(crate) fn leave_orphan<U>(self: &Arc<Self>, delete: impl Fn() -> U + Send + 'static)
    where
        U: Future<Output = Result<()>> + Send,
    {
        let this = self.clone();
        self.runtime.spawn(Box::pin(async move {
            while this.while_live(tokio::time::sleep(ORPHAN_PACE)).await.is_ok() && delete().await.is_err() {
                if this.tickets() == 0 {
                    this.lease.expire();
                }
            }
        }));
    }
}
