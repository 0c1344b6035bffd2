//! A waiter opens its own descriptor only at the front of the queue, so a thousand waiters need few.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::guard::FileGuard;
use crate::model::error::Result;
use crate::runtime::os::{self, Identity, Lockable, PerProcess};
use crate::runtime::watched::lock;

type StandIns = BTreeMap<Identity, Weak<StandIn>>;

static STAND_INS: PerProcess<Mutex<StandIns>> = PerProcess::new();

/// What this process's waiters for one file share.
struct StandIn {
    /// It is never locked.
    file: FileGuard,
    looking: tokio::sync::Mutex<()>,
}

pub(super) struct LateFile<'a> {
    stand_in: Arc<StandIn>,
    open: &'a (dyn Fn() -> Result<FileGuard> + Sync),
    opened: OnceLock<FileGuard>,
}

impl<'a> LateFile<'a> {
    /// Closes `file`, unless it is the first to wait.
    pub(super) fn in_place_of(file: FileGuard, open: &'a (dyn Fn() -> Result<FileGuard> + Sync)) -> Self {
        Self { stand_in: shared(file), open, opened: OnceLock::new() }
    }

    /// The file, to look at.
    pub(super) fn stand_in(&self) -> Lockable<'_> {
        self.stand_in.file.lockable()
    }

    /// The file, to lock.
    pub(super) fn open(&self) -> Result<Lockable<'_>> {
        if let Some(file) = self.opened.get() {
            return Ok(file.lockable());
        }
        let file = (self.open)()?;
        Ok(self.opened.get_or_init(|| file).lockable())
    }

    pub(super) fn into_opened(self) -> Option<FileGuard> {
        self.opened.into_inner()
    }

    /// Does `look`, unless another waiter is at that. If each read the queue, a long one would take quadratic time.
    pub(super) async fn look_for_all(&self, look: impl Future) {
        if let Ok(_looking) = self.stand_in.looking.try_lock() {
            look.await;
        }
    }
}

fn shared(file: FileGuard) -> Arc<StandIn> {
    let identity = os::identity_of_lockable(file.lockable());
    let own = Arc::new(StandIn { file, looking: tokio::sync::Mutex::new(()) });
    let Ok(identity) = identity else { return own };
    let mut all = lock(STAND_INS.get());
    if let Some(earlier) = all.get(&identity).and_then(Weak::upgrade) {
        return earlier;
    }
    all.retain(|_, other| other.strong_count() > 0);
    all.insert(identity, Arc::downgrade(&own));
    own
}
