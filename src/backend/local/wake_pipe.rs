//! Wake-ups: every owner of tickets has one named pipe.
//!
//! A wake-up says which cell to look at, and the pipe loses its reader when the owner dies. Both are hints:
//! what is true is read from the queue file, and a slow patrol makes up for a wake-up that never came.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::directory::{self, Directory, Identity};
use super::error::damage;
use super::format::{DRAFT_SUFFIX, PIPE_SUFFIX, owners_file};
use crate::runtime::Runtime;
use crate::runtime::descriptor::Descriptor;
use crate::runtime::os::linux;
use crate::runtime::pipe_bell::PipeBell;
use crate::runtime::watched::lock;

/// The key of a name, then a cell.
const MESSAGE_BYTES: usize = 20;
/// How many other pipes stay open between patrols, though nobody waits on them.
const IDLE_PEERS: usize = 32;

pub(super) struct WakePipe {
    directory: Arc<Directory>,
    pub(super) bell: Arc<PipeBell>,
    identity: Identity,
    peers: Mutex<BTreeMap<u64, Arc<Peer>>>,
}

/// Another owner's pipe.
pub(super) struct Peer(AsyncFd<File>);

impl WakePipe {
    /// The pipe has its reader before it has its name, so one without a reader is a dead owner's.
    pub(super) fn create(directory: Arc<Directory>, runtime: &Arc<dyn Runtime>) -> io::Result<Self> {
        let draft = owners_file(directory.owner, DRAFT_SUFFIX);
        let publish = || {
            let pipe = Descriptor::open(|| {
                // If a fork has come in between, the child reads the last one.
                directory.create_pipe(&draft).or_else(|error| {
                    directory.remove(&draft).map_err(|_| error).and_then(|()| directory.create_pipe(&draft))
                })?;
                open_pipe(&directory, &draft, OFlags::RDWR)
            })?;
            directory::open_to_all(&pipe)?;
            linux::skip_access_times(&pipe);
            let identity = linux::identity_of(&*pipe)?;
            let bell = Arc::new(PipeBell::new(pipe, runtime.clone())?);
            directory.rename(&draft, &owners_file(directory.owner, PIPE_SUFFIX))?;
            io::Result::Ok((bell, identity))
        };
        let (bell, identity) = publish().inspect_err(|_| drop(directory.remove(&draft)))?;
        Ok(Self { directory, bell, identity, peers: Mutex::default() })
    }

    /// Whether others can still find this pipe, and so this store.
    pub(super) fn is_at_path(&self) -> bool {
        let path = self.directory.path.join(owners_file(self.directory.owner, PIPE_SUFFIX));
        directory::is_still_at(&path, &self.bell.pipe, self.identity)
    }

    /// A pipe that is left behind has the next session sweep the store.
    pub(super) fn remove(&self) {
        if !self.directory.is_untidy.load(Ordering::Relaxed) {
            let _ = self.directory.remove(&owners_file(self.directory.owner, PIPE_SUFFIX));
        }
    }

    /// Sleeps until there are wake-ups, and tells `heed` of them.
    pub(super) async fn listen(&self, mut heed: impl FnMut(u128, u32)) -> io::Result<()> {
        self.bell.rung().await?;
        loop {
            let mut messages = [0; MESSAGE_BYTES * 32];
            let length = match rustix::io::read(&*self.bell.pipe, &mut messages) {
                Err(Errno::AGAIN) => 0,
                other => other?,
            };
            for message in messages[..length].chunks_exact(MESSAGE_BYTES) {
                if let (Some(key), Some(cell)) = (message.first_chunk(), message.last_chunk()) {
                    heed(u128::from_le_bytes(*key), u32::from_le_bytes(*cell));
                }
            }
            if length < messages.len() {
                return Ok(());
            }
            crate::runtime::yield_now().await;
        }
    }

    pub(super) fn wake(&self, owner: u64, key: u128, cell: u32) {
        let mut message = [0; MESSAGE_BYTES];
        message[..16].copy_from_slice(&key.to_le_bytes());
        message[16..].copy_from_slice(&cell.to_le_bytes());
        if let Ok(peer) = self.peer(owner) {
            linux::write_to_pipe(peer.0.get_ref(), &message);
        }
    }

    pub(super) fn peer(&self, owner: u64) -> io::Result<Arc<Peer>> {
        if let Some(peer) = lock(&self.peers).get(&owner) {
            return Ok(peer.clone());
        }
        if lock(&self.peers).len() >= IDLE_PEERS {
            self.close_idle_peers();
        }
        let pipe = open_pipe(&self.directory, &owners_file(owner, PIPE_SUFFIX), OFlags::WRONLY)?;
        // SAFETY: a `File` owns its descriptor and never changes it.
        let peer = Arc::new(Peer(unsafe { AsyncFd::register_with_interest(pipe, Interest::ERROR) }?));
        lock(&self.peers).insert(owner, peer.clone());
        Ok(peer)
    }

    pub(super) fn close_idle_peers(&self) {
        lock(&self.peers).retain(|_, peer| Arc::strong_count(peer) > 1);
    }
}

impl Peer {
    /// Sleeps until the pipe has no reader. The owner's locks may go a moment later.
    pub(super) async fn hung_up(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }
}

fn open_pipe(directory: &Directory, name: &str, flags: OFlags) -> io::Result<File> {
    let pipe = directory.open(name, flags)?;
    if linux::type_of(&pipe)?.is_fifo() {
        Ok(pipe)
    } else {
        Err(damage("has a .bell file that is no pipe; remove it"))
    }
}
