//! What the tickets of one session share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::join::Joiner;
use super::store::Store;
use super::watch::Watches;
use super::watched_key::WatchedKey;
use crate::model::name::Name;

pub(super) struct Shared {
    pub(super) store: Arc<Store>,
    pub(super) watches: Watches,
    pub(super) joiner: Arc<Joiner>,
    /// Our tickets, by lock and sequence.
    pub(super) own: Mutex<BTreeMap<(Name, u64), Arc<WatchedKey>>>,
}
