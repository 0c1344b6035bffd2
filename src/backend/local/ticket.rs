//! One of our own tickets, as the queue's rule uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::error::explain;
use super::format::{self, State};
use super::open_store::OpenStore;
use super::own::Own;
use super::queue_file::QueueFile;
use crate::model::error::Result;
use crate::model::ticket::Entry;
use crate::store::{Evidence, Notice, OwnTicket};

pub(super) struct LocalTicket {
    store: Arc<OpenStore>,
    queue: Arc<QueueFile>,
    own: Arc<Own>,
    /// Whether a revocation has been reported.
    told: AtomicBool,
}

impl LocalTicket {
    pub(super) fn new(store: Arc<OpenStore>, queue: Arc<QueueFile>, own: Arc<Own>) -> Self {
        Self { store, queue, own, told: false.into() }
    }
}

#[async_trait]
impl OwnTicket for LocalTicket {
    fn entry(&self) -> &Entry {
        &self.own.entry
    }

    fn fence(&self) -> u64 {
        self.own.entry.sequence
    }

    fn evidence(&self) -> Option<Evidence> {
        Some(Arc::<QueueFile>::downgrade(&self.queue))
    }

    async fn notice(&self) -> Notice {
        let news = &self.own.news;
        if self.told.swap(true, Ordering::Relaxed) {
            news.when(|news| news.removed).await;
        } else {
            news.when(|news| news.removed || news.revoked).await;
        }
        if news.read(|news| news.removed) { Notice::Removed } else { Notice::Revoked }
    }

    async fn stands(&self) -> Result<bool> {
        self.queue.stands(&self.own).map_err(|error| explain(&self.queue.path, &error))
    }

    async fn claim(&self, slot: u32) -> Result<bool> {
        if !self.stands().await? {
            return Ok(false);
        }
        let cell = self.own.cells[0];
        let written = self.queue.write(cell, format::CLAIM, &format::claim(slot));
        written.map_err(|error| explain(&self.queue.path, &error))?;
        self.queue.announce(cell);
        self.stands().await
    }

    async fn release(&self, clears: bool) -> Result<bool> {
        let stood = self.stands().await;
        let cleared = clears && matches!(stood, Ok(true));
        self.queue.vacate(&self.own, if cleared { State::Cleared } else { State::Left });
        self.store.retire(&self.queue).await;
        stood
    }
}
