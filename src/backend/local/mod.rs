//! The back end for a directory: processes of one machine share its queues, with no server.
//!
//! A name in use is one file with a cell for each ticket ([`format`]). A kernel lock is the only evidence
//! that a ticket's owner lives, so there is no lease and a dead owner is passed at once. Nothing here blocks on
//! another process: every client of the directory in this one would wait with it.
//!
//! Three modules differ between Linux and the other systems: [`marks`] shows who is present, [`doorbell`] carries
//! wake-ups, and [`wait`] says whom they go to.

mod counter;
mod directory;
#[cfg_attr(portable, path = "portable/doorbell.rs")]
mod doorbell;
mod error;
mod format;
mod glance;
mod join;
mod latch;
mod layout;
mod leave;
mod listing;
#[cfg_attr(portable, path = "portable/marks.rs")]
mod marks;
mod open_store;
mod own;
mod queue_file;
mod reader;
mod record;
mod reserve;
mod root;
mod sweep;
mod table;
mod ticket;
#[cfg_attr(portable, path = "portable/wait.rs")]
mod wait;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;

use self::directory::Directory;
use self::error::{damage, explain};
use self::open_store::OpenStore;
use self::queue_file::QueueFile;
use self::root::Root;
pub(super) use self::root::check_default;
use self::ticket::LocalTicket;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::name::Name;
use crate::model::part::Part;
use crate::model::revocation::Revocation;
use crate::model::ticket::{Entry, Plea, Until};
use crate::runtime::watched::lock;
use crate::runtime::{Runtime, Threads};
use crate::store::lease::Lease;
use crate::store::{Backend, Join, Joined, Session, StoredRecord, StoredTicket, Version, Wake};

/// How often an observer looks at a name that has no ticket, and so no file to watch.
const EMPTY_POLL: Duration = Duration::from_millis(50);
/// A file that is removed as we join it is made again, but not for ever.
const JOIN_TRIES: usize = 1000;

pub(super) fn backend(
    directory: Option<PathBuf>,
    threads: Threads,
) -> Result<(Arc<dyn Runtime>, Arc<dyn Backend>)> {
    let root = Arc::new(Root::resolve(directory)?);
    let address = root.path.to_string_lossy().into_owned();
    let runtime = threads.for_directory(&root.path)?;
    Ok((runtime.clone(), Arc::new(Local { address, root, runtime, sessions: Mutex::default() })))
}

struct Local {
    address: String,
    root: Arc<Root>,
    runtime: Arc<dyn Runtime>,
    sessions: Mutex<Vec<Weak<LocalSession>>>,
}

#[async_trait]
impl Backend for Local {
    fn address(&self) -> &str {
        &self.address
    }

    async fn open(&self, _ttl: Duration, _patience: Duration) -> Result<Arc<dyn Session>> {
        let (root, runtime) = (self.root.clone(), self.runtime.clone());
        let session = Arc::new(LocalSession {
            root,
            lease: Lease::endless(runtime.clone()),
            runtime,
            store: Arc::default(),
        });
        let mut sessions = lock(&self.sessions);
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&session));
        Ok(session)
    }

    fn stalled(&self) -> Error {
        let obstacle = |session: &Weak<LocalSession>| lock(&session.upgrade()?.store).as_ref()?.obstacle();
        let message = match lock(&self.sessions).iter().find_map(obstacle) {
            Some((pid, name)) => format!(
                "process {pid} has stopped in the middle of changing the queue of {name:?} in {}; resume it or \
                 end it",
                self.address
            ),
            None if cfg!(portable) => format!(
                "no answer from {} in time; check its disk, and that no process which uses it is suspended",
                self.address
            ),
            None => format!("no answer from {} in time; check its disk and the machine's load", self.address),
        };
        Error::new(ErrorKind::Unreachable, message)
    }
}

struct LocalSession {
    root: Arc<Root>,
    runtime: Arc<dyn Runtime>,
    lease: Arc<Lease>,
    store: Arc<Mutex<Option<Arc<OpenStore>>>>,
}

/// The store, as far as we may use it.
enum Access {
    Missing,
    Owner(Arc<OpenStore>),
    Reader(Arc<Directory>),
}

impl LocalSession {
    /// For a request that changes nothing.
    fn access(&self) -> Result<Access> {
        let denial = match self.current_store(false) {
            Err(error) if error.kind() == ErrorKind::Denied => error,
            store => return Ok(store?.map_or(Access::Missing, Access::Owner)),
        };
        match self.root.open_to_read() {
            Ok(directory) => match counter::check_version(&directory) {
                Ok(()) => Ok(Access::Reader(directory.into())),
                Err(error) => Err(explain(&directory.path.join(format::COUNTER), &error)),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Access::Missing),
            Err(_) => Err(denial),
        }
    }

    fn directory(&self) -> Result<Option<Arc<Directory>>> {
        Ok(match self.access()? {
            Access::Missing => None,
            Access::Owner(store) => Some(store.owner.directory.clone()),
            Access::Reader(directory) => Some(directory),
        })
    }

    /// The store that is at the address now.
    fn current_store(&self, create: bool) -> Result<Option<Arc<OpenStore>>> {
        if let Some(why) = self.lease.ending() {
            return Err(why);
        }
        let mut store = lock(&self.store);
        if !store.as_ref().is_some_and(|store| store.owner.doorbell.is_at_path()) {
            *store = OpenStore::open(&self.root, create, &self.runtime, self.lease.clone())?;
        }
        Ok(store.clone())
    }

    fn known(&self, name: &Name) -> Option<(Arc<OpenStore>, Arc<QueueFile>)> {
        let store = lock(&self.store).clone()?;
        store.known(name).map(|queue| (store, queue))
    }

    fn open_queue(&self, name: &Name, create: bool) -> Result<Option<(Arc<OpenStore>, Arc<QueueFile>)>> {
        let Some(store) = self.current_store(create)? else { return Ok(None) };
        Ok(store.open_queue(name, create)?.map(|queue| (store, queue)))
    }

    /// Does `work` on the file that is at the name's path now. With no such file the queue is empty.
    async fn on_queue<T, F>(&self, name: &Name, work: impl FnOnce(Arc<QueueFile>) -> F) -> Result<Option<T>>
    where
        F: Future<Output = io::Result<T>>,
    {
        let found = match self.known(name).filter(|(_, queue)| queue.is_at_path()) {
            None => self.open_queue(name, false)?,
            known => known,
        };
        let Some((_store, queue)) = found else { return Ok(None) };
        self.bound(&queue, work(queue.clone())).await.map(Some)
    }

    /// Ends `work` with the session.
    async fn bound<T>(&self, queue: &QueueFile, work: impl Future<Output = io::Result<T>>) -> Result<T> {
        if let Some(why) = self.lease.ending() {
            return Err(why);
        }
        tokio::select! {
            biased;
            done = work => done.map_err(|error| explain(&queue.path, &error)),
            why = self.lease.ended() => Err(why),
        }
    }
}

#[async_trait]
impl Session for LocalSession {
    fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    async fn has_store(&self, create: bool) -> Result<bool> {
        if create { Ok(self.current_store(true)?.is_some()) } else { Ok(self.directory()?.is_some()) }
    }

    async fn enqueue(&self, join: &Join<'_>) -> Result<Joined> {
        // A ticket is made in one step with no await after it, so this can be cancelled at any.
        let (Join { name, mode, list, .. }, data) = (join, &ticket::with_room(&join.data));
        for _ in 0..JOIN_TRIES {
            let found = match self.known(name) {
                None => self.open_queue(name, true)?,
                known => known,
            };
            if let Some((store, queue)) = found {
                match self.bound(&queue, queue.join(*mode, data, *list)).await {
                    Ok(Some(made)) => {
                        let (current, length) = (Arc::downgrade(&self.store), data.len());
                        let ticket = Box::new(LocalTicket { store, current, queue, own: made.own, length });
                        return Ok(Joined { ticket, view: made.view });
                    }
                    Ok(None) => {}
                    Err(error) => {
                        // A damaged file is mended only when nobody is present.
                        queue.depart();
                        store.retire(&queue).await;
                        return Err(error);
                    }
                }
            }
            crate::runtime::yield_now().await;
        }
        let why =
            damage("loses each file as soon as it is made; stop what removes them, or use another directory");
        Err(explain(&self.root.path, &why))
    }

    async fn list(&self, name: &Name) -> Result<Vec<Entry>> {
        Ok(self.on_queue(name, |queue| async move { queue.list().await }).await?.unwrap_or_default())
    }

    async fn reread(&self, name: &Name, tickets: &[Entry]) -> Result<Vec<Entry>> {
        Ok(self.on_queue(name, |queue| async move { queue.reread(tickets).await }).await?.unwrap_or_default())
    }

    async fn wait(&self, name: &Name, tickets: &[Entry], until: Until) -> Result<Wake> {
        // No need to check the path: a grant does, and so does the patrol.
        if let Some((_store, queue)) = self.known(name) {
            return self.bound(&queue, queue.wait(tickets, until)).await;
        }
        let wake = self.on_queue(name, |queue| async move { queue.wait(tickets, until).await });
        Ok(wake.await?.unwrap_or(Wake::Changed))
    }

    async fn wait_for_any(&self, name: &Name) -> Result<()> {
        while self.inspect(name).await?.is_empty() {
            tokio::time::sleep(EMPTY_POLL).await;
        }
        Ok(())
    }

    async fn inspect(&self, name: &Name) -> Result<Vec<StoredTicket>> {
        match self.on_queue(name, |queue| async move { queue.inspect().await }).await {
            Err(denial) if denial.kind() == ErrorKind::Denied => match self.access()? {
                Access::Missing => Ok(Vec::new()),
                Access::Owner(_) => Err(denial),
                Access::Reader(directory) => reader::inspect(&directory, name).await,
            },
            tickets => Ok(tickets?.unwrap_or_default()),
        }
    }

    async fn survey(&self, top: Option<&Name>) -> Result<Vec<(Name, Vec<StoredTicket>)>> {
        let names = match self.access()? {
            Access::Missing => Ok(Vec::new()),
            Access::Owner(store) => sweep::sweep(&store.owner.directory).await,
            Access::Reader(directory) => reader::names(&directory),
        };
        let names = match names {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names.map_err(|error| explain(&self.root.path, &error))?,
        };
        let mut queues = Vec::new();
        for name in names.into_iter().filter(|name| name.is_within(top)) {
            queues.push((name.clone(), self.inspect(&name).await?));
            crate::runtime::yield_now().await;
        }
        Ok(queues)
    }

    async fn plead(&self, name: &Name, ticket: &Entry, plea: Plea, why: Option<&Revocation>) -> Result<()> {
        self.on_queue(name, |queue| async move { queue.flag(ticket, Some(plea), why).await }).await.map(drop)
    }

    async fn read_record(&self, name: &Name, part: Part) -> Result<StoredRecord> {
        self.directory()?.map_or(Ok(StoredRecord::default()), |store| record::read(&store, name, part))
    }

    async fn write_record(
        &self,
        name: &Name,
        part: Part,
        ticket: Option<&Entry>,
        old: Version,
        data: &[u8],
    ) -> Result<bool> {
        let found = match self.known(name).filter(|(_, queue)| queue.is_at_path()) {
            None => self.open_queue(name, ticket.is_none())?,
            known => known,
        };
        let Some((store, queue)) = found else { return Ok(false) };
        let written = record::write(&queue, part, ticket, old, data).await;
        store.retire(&queue).await;
        written
    }

    async fn recorded_names(&self) -> Result<Vec<Name>> {
        let Some(store) = self.directory()? else { return Ok(Vec::new()) };
        record::names(&store).await.map_err(|error| explain(&store.path, &error))
    }

    async fn record_parts(&self, name: &Name) -> Result<Vec<Part>> {
        let Some(store) = self.directory()? else { return Ok(Vec::new()) };
        record::parts(&store, name).map_err(|error| explain(&store.path, &error))
    }

    async fn remove(&self, name: &Name, ticket: &Entry) -> Result<()> {
        self.on_queue(name, |queue| async move { queue.flag(ticket, None, None).await }).await?;
        // A reservation has no owner to do this.
        if let Some((store, queue)) = self.known(name) {
            store.retire(&queue).await;
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        lock(&self.store).take();
        Ok(())
    }
}
