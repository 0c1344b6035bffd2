//! Reading and clearing what a lock's record has: its latest holds, its keys and its highest rank.

use std::time::SystemTime;

use futures_util::future::try_join_all;

use super::client::Client;
use crate::model::error::Result;
use crate::model::name::Name;
use crate::model::record::RecordedHold;
use crate::queue::{holds, keys, rank, record};

/// How many parts of a record are deleted at once.
const BATCH: usize = 16;

impl Client {
    /// The names of the locks that have [recorded](crate::Acquire::record) holds, sorted.
    pub async fn recorded_names(&self) -> Result<Vec<String>> {
        let mut names = self.sessions.ask(|session| async move { session.recorded_names().await }).await?;
        names.sort();
        Ok(names.iter().map(Name::to_string).collect())
    }

    /// The last 100 [recorded](crate::Acquire::record) holds of a lock, oldest first.
    pub async fn history(&self, name: &str) -> Result<Vec<RecordedHold>> {
        let name = Name::parse(name)?;
        self.ask(name, |session, name| async move { record::history(&*session, &name).await }).await
    }

    /// When a recorded hold of this lock last ended as [`Ok`](crate::Outcome::Ok), however many have followed it.
    pub async fn last_success(&self, name: &str) -> Result<Option<SystemTime>> {
        let name = Name::parse(name)?;
        let read = self.ask(name, |session, name| async move { holds::read(&*session, &name).await });
        Ok(read.await?.0.last_success())
    }

    /// The highest [rank](crate::Acquire::supersede_by) that has held this lock.
    pub async fn highest_rank(&self, name: &str) -> Result<Option<u64>> {
        let name = Name::parse(name)?;
        let read = self.ask(name, |session, name| async move { rank::highest(&*session, &name).await });
        Ok(read.await?.0)
    }

    /// Whether the work of this [key](crate::Acquire::once) has been done under this lock. It does not wait for the
    /// lock, so a holder may be doing it now.
    pub async fn is_done(&self, name: &str, key: &str) -> Result<bool> {
        crate::model::keys::check(key)?;
        let key = key.to_owned();
        let is_done = self.ask(Name::parse(name)?, move |session, name| {
            let key = key.clone();
            async move { keys::is_done(&*session, &name, &key).await }
        });
        is_done.await
    }

    /// Lets the work of this [key](crate::Acquire::once) be done again. Returns whether it had been done.
    pub async fn forget(&self, name: &str, key: &str) -> Result<bool> {
        if !self.is_done(name, key).await? {
            return Ok(false);
        }
        let key = key.to_owned();
        let forget = self.ask(Name::parse(name)?, move |session, name| {
            let key = key.clone();
            async move { keys::forget(&*session, &name, &key).await }
        });
        forget.await.map(|()| true)
    }

    /// Forgets a lock's recorded holds but for one that is running, its keys and its highest rank. This also mends a
    /// damaged record.
    pub async fn clear_history(&self, name: &str) -> Result<()> {
        let name = Name::parse(name)?;
        // The holds go first, or their keys could be copied again.
        self.ask(name.clone(), |session, name| async move { record::clear_holds(&*session, &name).await })
            .await?;
        let parts =
            self.ask(name.clone(), |session, name| async move { session.record_parts(&name).await }).await?;
        let delete = |&part| {
            self.ask(name.clone(), move |session, name| async move {
                record::delete_part(&*session, &name, part).await
            })
        };
        for batch in parts.chunks(BATCH) {
            try_join_all(batch.iter().map(delete)).await?;
        }
        Ok(())
    }
}
