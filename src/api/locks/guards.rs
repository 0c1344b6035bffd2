//! Several locks held as one.

use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::Guard;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;

/// The guards of [`Client::lock_all`](crate::Client::lock_all), in the order of their names.
#[derive(Debug, Default)]
#[must_use = "dropping the guards releases the locks"]
pub struct Guards(Vec<Guard>);

impl Guards {
    pub(crate) fn new(guards: Vec<Guard>) -> Self {
        Self(guards)
    }

    pub(super) fn push(&mut self, guard: Guard) {
        self.0.push(guard);
    }

    /// The guard of one of the locks, by any spelling of its name.
    pub fn get(&self, name: &str) -> Option<&Guard> {
        let name = Name::parse(name).ok()?;
        self.0.binary_search_by(|guard| guard.name().cmp(name.as_str())).ok().map(|index| &self.0[index])
    }

    /// Each guard.
    pub fn iter(&self) -> std::slice::Iter<'_, Guard> {
        self.0.iter()
    }

    /// Whether any of the holds is lost.
    pub fn is_lost(&self) -> bool {
        self.iter().any(Guard::is_lost)
    }

    /// Resolves when any of the holds is lost. Cancel safe.
    pub async fn lost(&self) -> Error {
        first(self.iter().map(Guard::lost)).await
    }

    /// Whether any of the holds has been revoked.
    pub fn is_revoked(&self) -> bool {
        self.iter().any(Guard::is_revoked)
    }

    /// Resolves when any of the holds is revoked. Cancel safe.
    pub async fn revoked(&self) {
        first(self.iter().map(Guard::revoked)).await;
    }

    /// New guards for all of the locks, or for none, as in [`Guard::regain`].
    pub async fn regain(&self, within: Duration) -> Result<Self> {
        Guard::regain_all(&self.0, within).await.map(Self)
    }

    /// Releases every lock as [`Guard::release`] does. A broken hold is reported before any other error.
    pub async fn release(self) -> Result<()> {
        let errors = join_all(self.into_iter().map(Guard::release)).await.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| error.kind() != ErrorKind::Lost).map_or(Ok(()), Err)
    }
}

async fn first<F: Future>(futures: impl Iterator<Item = F>) -> F::Output {
    let futures: Vec<_> = futures.map(Box::pin).collect();
    if futures.is_empty() { std::future::pending().await } else { select_all(futures).await.0 }
}

impl IntoIterator for Guards {
    type Item = Guard;
    type IntoIter = std::vec::IntoIter<Guard>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Guards {
    type Item = &'a Guard;
    type IntoIter = std::slice::Iter<'a, Guard>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
