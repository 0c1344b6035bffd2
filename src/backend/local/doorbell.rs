//! Wake-ups on Linux: every owner of tickets has one named pipe.
//!
//! A wake-up says which cell to look at, and the pipe loses its reader when the owner dies. Both are hints:
//! what is true is read from the queue file, and a slow patrol makes up for a wake-up that never came.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use super::directory::{self, Directory};
use super::error::damage;
use super::format::{BELL_SUFFIX, DRAFT_SUFFIX, owners_file};
use crate::runtime::Runtime;
use crate::runtime::blocking::Bell;
use crate::runtime::os::linux::pipe::{self, Writer};
use crate::runtime::os::linux::pipe_bell::PipeBell;
use crate::runtime::os::{self, Descriptor, Identity};
use crate::runtime::watched::lock;

/// The key of a name, then a cell.
const MESSAGE_BYTES: usize = 20;
/// How many other pipes stay open between patrols, though nobody waits on them.
const IDLE_PEERS: usize = 32;

pub(super) struct Doorbell {
    pub(super) directory: Arc<Directory>,
    bell: Arc<PipeBell>,
    identity: Identity,
    peers: Mutex<BTreeMap<u64, Arc<Writer>>>,
}

/// A wake-up.
pub(super) struct Ring {
    pub(super) key: u128,
    pub(super) cell: u32,
}

impl Doorbell {
    /// The pipe has its reader before it has its name, so one without a reader is a dead owner's.
    pub(super) fn create(directory: Directory, runtime: &Arc<dyn Runtime>) -> io::Result<Self> {
        let directory = Arc::new(directory);
        let draft = owners_file(directory.owner, DRAFT_SUFFIX);
        let publish = || {
            let pipe = Descriptor::open(|| {
                // If a fork has come in between, the child reads the last one.
                pipe::make(&directory.folder, &draft).or_else(|error| {
                    directory
                        .remove(&draft)
                        .map_err(|_| error)
                        .and_then(|()| pipe::make(&directory.folder, &draft))
                })?;
                pipe::open_to_listen(&directory.folder, &draft)?.ok_or_else(no_pipe)
            })?;
            os::open_to_all(&pipe)?;
            os::skip_access_times(&pipe);
            let identity = os::identity_of(&pipe)?;
            let bell = Arc::new(PipeBell::new(pipe, runtime.clone())?);
            directory.rename(&draft, &owners_file(directory.owner, BELL_SUFFIX))?;
            io::Result::Ok((bell, identity))
        };
        let (bell, identity) = publish().inspect_err(|_| drop(directory.remove(&draft)))?;
        Ok(Self { directory, bell, identity, peers: Mutex::default() })
    }

    /// Whether others can still find this pipe, and so this store.
    pub(super) fn is_at_path(&self) -> bool {
        let path = self.directory.path.join(owners_file(self.directory.owner, BELL_SUFFIX));
        directory::is_still_at(&path, &self.bell.pipe, self.identity)
    }

    /// Whether others can see that we live. Here that is up to each queue's own file.
    pub(super) fn is_in_sight(&self) -> bool {
        true
    }

    /// The open file that keeps our tickets in `queue` standing.
    pub(super) fn evidence<'a>(&'a self, queue: &'a File) -> &'a File {
        queue
    }

    pub(super) fn for_callers(&self) -> Option<Weak<dyn Bell>> {
        Some(Arc::<PipeBell>::downgrade(&self.bell))
    }

    /// A pipe that is left behind has the next session sweep the store.
    pub(super) fn remove(&self) {
        if !self.directory.is_untidy.load(Ordering::Relaxed) {
            let _ = self.directory.remove(&owners_file(self.directory.owner, BELL_SUFFIX));
        }
    }

    /// Sleeps until there are wake-ups, and tells `heed` of them.
    pub(super) async fn listen(&self, mut heed: impl FnMut(Ring)) -> io::Result<()> {
        self.bell.rung().await?;
        loop {
            let mut messages = [0; MESSAGE_BYTES * 32];
            let length = pipe::read(&self.bell.pipe, &mut messages)?;
            for message in messages[..length].chunks_exact(MESSAGE_BYTES) {
                if let (Some(key), Some(cell)) = (message.first_chunk(), message.last_chunk()) {
                    heed(Ring { key: u128::from_le_bytes(*key), cell: u32::from_le_bytes(*cell) });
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
            peer.write(&message);
        }
    }

    /// Another owner's pipe. When it hangs up, that owner's locks may go a moment later.
    pub(super) fn peer(&self, owner: u64) -> io::Result<Arc<Writer>> {
        if let Some(peer) = lock(&self.peers).get(&owner) {
            return Ok(peer.clone());
        }
        if lock(&self.peers).len() >= IDLE_PEERS {
            self.close_idle_peers();
        }
        let peer = Writer::open(&self.directory.folder, &owners_file(owner, BELL_SUFFIX))?;
        let peer = Arc::new(peer.ok_or_else(no_pipe)?);
        lock(&self.peers).insert(owner, peer.clone());
        Ok(peer)
    }

    pub(super) fn close_idle_peers(&self) {
        lock(&self.peers).retain(|_, peer| Arc::strong_count(peer) > 1);
    }
}

pub(super) fn is_dead(directory: &Directory, owner: u64) -> bool {
    pipe::is_abandoned(&directory.folder, &owners_file(owner, BELL_SUFFIX))
}

fn no_pipe() -> io::Error {
    damage("has a .bell file that is no pipe; remove it")
}
