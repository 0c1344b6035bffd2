//! One owner in one store: its doorbell, the queue files that it has open, and the task that watches over them.
//!
//! A name costs one descriptor however many tickets it has. Tickets keep theirs, so they are still
//! told of their removal after the session has moved on to a store that was made again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::directory::{Directory, persist};
use super::doorbell::{Doorbell, Ring};
use super::error::explain;
use super::latch::Pauses;
use super::queue_file::{Owner, QueueFile};
use super::root::Root;
use super::{counter, format, marks, sweep};
use crate::model::error::Result;
use crate::model::name::Name;
use crate::runtime::Runtime;
use crate::runtime::watched::{Watched, lock};
use crate::store::lease::Lease;

/// How soon a file that is removed by hand is noticed. It takes no inotify instance, of which a user has few.
const PATROL: Duration = Duration::from_millis(250);
/// The same for an owner that only waits. It need not look sooner, since it is woken when those ahead of it leave.
const CALM_PATROL: Duration = Duration::from_secs(5);
/// With very many names in use the patrol slows down, to stay near 1% of a core.
const PATROL_PER_NAME: Duration = Duration::from_micros(250);
const SWEEP: Duration = Duration::from_secs(30);
/// How many files stay open for their next ticket, between patrols.
const IDLE_FILES: usize = 16;
/// How often a release tries to remove its idle file before it leaves that to a sweep.
const RETIRE_TRIES: usize = 5;

pub(super) struct OpenStore {
    pub(super) owner: Arc<Owner>,
    files: Mutex<Files>,
    stirred: Arc<Notify>,
    dropped: Arc<Watched<bool>>,
}

#[derive(Default)]
struct Files {
    queues: BTreeMap<u128, Arc<QueueFile>>,
    /// How many were in use when the idle ones were last closed.
    in_use: usize,
    /// The names whose files we have removed since the last patrol, or would have.
    removed: BTreeSet<u128>,
    /// The names that we have used again and left, where we stay present. Removing such a file after every brief
    /// hold is slow, and a slower process might never find one that stays long enough to join.
    put_off: BTreeSet<u128>,
}

impl OpenStore {
    /// Gives `None` if there is no store, and none is to be made.
    pub(super) fn open(
        root: &Root,
        create: bool,
        runtime: &Arc<dyn Runtime>,
        lease: Arc<Lease>,
    ) -> Result<Option<Arc<Self>>> {
        let open = || {
            let directory = match root.open(create) {
                Err(error) if !create && error.kind() == io::ErrorKind::NotFound => return Ok(None),
                directory => directory?,
            };
            Doorbell::create(directory, runtime).map(Some)
        };
        // The store may be removed, or our draft swept, at any step.
        let opened = persist(true, open, || Ok(())).map_err(|error| explain(&root.path, &error))?;
        let Some(doorbell) = opened else { return Ok(None) };
        let directory = doorbell.directory.clone();
        let (owner, (files, stirred, dropped)) =
            (Arc::new(Owner { directory, doorbell, lease }), Default::default());
        let store = Arc::new(Self { owner: owner.clone(), files, stirred, dropped });
        match counter::check(&owner.directory) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(explain(&owner.directory.path.join(format::COUNTER), &error));
            }
            _ => {}
        }
        // A task of its own, so that a wake-up does not look at every timer.
        let weak = Arc::downgrade(&store);
        let listener = owner.clone();
        store.spawn(runtime, async move { answer(&weak, &listener.doorbell).await });
        let weak = Arc::downgrade(&store);
        let stirred = store.stirred.clone();
        store.spawn(runtime, async move {
            let is_calm = AtomicBool::new(false);
            tokio::select! {
                biased;
                () = patrol(&weak, &stirred, &is_calm) => {}
                () = keep_tidy(&owner.directory, &is_calm) => {}
            }
        });
        Ok(Some(store))
    }

    /// Runs `work` for as long as the store is open.
    fn spawn(&self, runtime: &Arc<dyn Runtime>, work: impl Future<Output = ()> + Send + 'static) {
        let dropped = self.dropped.clone();
        runtime.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = dropped.when(|dropped| *dropped) => {}
                () = work => {}
            }
        }));
    }

    /// The file that was last opened for `name`, though it may have left its path since.
    pub(super) fn known(&self, name: &Name) -> Option<Arc<QueueFile>> {
        self.stir();
        let queue = lock(&self.files).queues.get(&format::key(name)).cloned();
        queue.filter(|queue| queue.name == *name && !queue.is_detached())
    }

    pub(super) fn open_queue(&self, name: &Name, create: bool) -> Result<Option<Arc<QueueFile>>> {
        let file_name = format::file_name(name);
        let failed = |error| explain(&self.owner.directory.path.join(&file_name), &error);
        let mut files = lock(&self.files);
        if files.queues.len() >= files.in_use + IDLE_FILES.max(files.in_use / 16) {
            files.close_idle();
        }
        if files
            .queues
            .get(&format::key(name))
            .is_some_and(|other| other.name != *name && !other.is_detached())
        {
            return Err(failed(format::collision()));
        }
        let queue = match QueueFile::open(&self.owner, name, &file_name, create) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => {
                // The file may have been made all the same.
                self.owner.directory.is_untidy.fetch_or(create, Ordering::Relaxed);
                return Err(failed(error));
            }
            Ok(queue) => Arc::new(queue),
        };
        files.queues.insert(queue.key, queue.clone());
        self.stir();
        Ok(Some(queue))
    }

    /// Has the patrol go on at its full pace.
    pub(super) fn stir(&self) {
        self.stirred.notify_one();
    }

    /// Departs from a queue in which we have no ticket, and removes its file if everyone else has too.
    pub(super) async fn retire(&self, queue: &Arc<QueueFile>) {
        self.stir();
        if !queue.is_detached() && lock(&self.files).puts_off(queue) {
            return;
        }
        queue.depart();
        let mut pauses = Pauses::new();
        for tries in 1.. {
            if queue.is_detached() || queue.is_used().unwrap_or(true) {
                return;
            }
            match sweep::retire(&self.owner.directory, &queue.file, &format::file_name(&queue.name)) {
                Ok(true) => break,
                Ok(false) if tries < RETIRE_TRIES => pauses.sleep().await,
                _ => return self.owner.directory.is_untidy.store(true, Ordering::Relaxed),
            }
        }
        let mut files = lock(&self.files);
        if !queue.is_at_path() && files.queues.get(&queue.key).is_some_and(|known| Arc::ptr_eq(known, queue))
        {
            files.queues.remove(&queue.key);
            files.removed.insert(queue.key);
        }
    }

    /// A process that holds the latch of one of our files, and that file's name.
    pub(super) fn obstacle(&self) -> Option<(u64, Name)> {
        lock(&self.files)
            .queues
            .values()
            .find_map(|queue| Some((marks::latch_holder(&queue.file)?, queue.name.clone())))
    }
}

impl Files {
    fn puts_off(&mut self, queue: &QueueFile) -> bool {
        let is_hot = lock(&queue.local).visits > 1 || self.removed.contains(&queue.key);
        self.put_off.extend(is_hot.then_some(queue.key));
        is_hot
    }

    fn close_idle(&mut self) {
        for (key, queue) in self.queues.extract_if(.., |_, queue| Arc::strong_count(queue) == 1) {
            if self.put_off.remove(&key) {
                retire_now(&queue);
            }
        }
        self.in_use = self.queues.len();
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        let Files { queues, put_off, .. } = &*lock(&self.files);
        put_off.iter().filter_map(|key| queues.get(key)).for_each(|queue| retire_now(queue));
        self.owner.doorbell.remove();
        self.dropped.set(true);
    }
}

/// For a queue in which we have no ticket. What one try does not remove is left to a sweep.
fn retire_now(queue: &QueueFile) {
    queue.depart();
    if queue.is_used().unwrap_or(false) {
        return;
    }
    if !sweep::retire(&queue.owner.directory, &queue.file, &format::file_name(&queue.name)).unwrap_or(false) {
        queue.owner.directory.is_untidy.store(true, Ordering::Relaxed);
    }
}

async fn answer(store: &Weak<OpenStore>, doorbell: &Doorbell) {
    let heed = |ring: Ring| {
        if let Some(queue) =
            store.upgrade().and_then(|store| lock(&store.files).queues.get(&ring.key).cloned())
        {
            queue.answer(&ring);
        }
    };
    loop {
        if doorbell.listen(heed).await.is_err() {
            sleep(PATROL).await;
        }
    }
}

/// An owner with no file open sets no timer for this.
async fn patrol(store: &Weak<OpenStore>, stirred: &Notify, is_calm: &AtomicBool) {
    let mut names = 0;
    loop {
        let mut is_late = false;
        if names == 0 {
            stirred.notified().await;
        } else if is_calm.load(Ordering::Relaxed) {
            is_late = timeout(CALM_PATROL, stirred.notified()).await.is_err();
        }
        if !is_late {
            is_calm.store(false, Ordering::Relaxed);
            sleep(PATROL.max(PATROL_PER_NAME * names)).await;
        }
        let Some(store) = store.upgrade() else { return };
        store.owner.doorbell.close_idle_peers();
        store.owner.directory.keep_from_cleaners();
        let mut files = lock(&store.files);
        files.close_idle();
        files.removed = files.put_off.clone();
        files.queues.values().for_each(|queue| queue.patrol(is_late));
        names = files.in_use as u32;
        let only_waits = names > 0 && files.queues.values().all(|queue| queue.only_waits());
        is_calm.store(only_waits && store.owner.doorbell.is_at_path(), Ordering::Relaxed);
    }
}

/// Waiters leave this to their holders.
async fn keep_tidy(directory: &Directory, is_calm: &AtomicBool) {
    for round in 0.. {
        if !is_calm.load(Ordering::Relaxed)
            && sweep::is_due(directory, round)
            && let Err(error) = sweep::sweep(directory).await
        {
            tracing::debug!("could not sweep {:?}: {error}", directory.path);
        }
        sleep(SWEEP).await;
    }
}
