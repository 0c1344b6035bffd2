//! Wake-ups: every owner of tickets has one named pipe, its bell.
//!
//! A ring says which cell to look at, and the pipe loses its reader when the owner dies. Both are hints:
//! what is true is read from the queue file, and a slow patrol makes up for a ring that never came.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::descriptor::Descriptor;
use super::directory::{self, Directory, Identity, damage};
use super::format::OWNERS;
use super::os;
use crate::runtime::watched::{Watched, lock};

pub(super) const SUFFIX: &str = ".bell";
pub(super) const DRAFT_SUFFIX: &str = ".draft";
/// The key of a name, then a cell.
const RING_BYTES: usize = 20;
/// How many other bells stay open between patrols, though nobody waits on them.
const IDLE_PEERS: usize = 32;

pub(super) struct Bell {
    pub(super) directory: Directory,
    pub(super) owner: u64,
    /// Set while there may be an idle queue file that we failed to remove.
    pub(super) untidy: AtomicBool,
    /// Set once we have failed to leave a cell.
    pub(super) broken: Watched<bool>,
    pipe: AsyncFd<Descriptor>,
    identity: Identity,
    peers: Mutex<BTreeMap<u64, Arc<Peer>>>,
}

/// How many of the rings so far have been heeded.
pub(super) enum Rings {
    All,
    Some,
}

/// Another owner's bell.
pub(super) struct Peer(AsyncFd<File>);

pub(super) fn file_name(owner: u64, suffix: &str) -> String {
    format!("{owner:010x}{suffix}")
}

impl Bell {
    /// The pipe has its reader before it has its name, so a bell without one is a dead owner's.
    pub(super) fn hang(directory: Directory) -> io::Result<Self> {
        let owner = uuid::Uuid::new_v4().as_u64_pair().1 % OWNERS;
        let draft = file_name(owner, DRAFT_SUFFIX);
        directory.create_pipe(&draft)?;
        let publish = || {
            let pipe = Descriptor::open(|| open_pipe(&directory, &draft, OFlags::RDWR))?;
            directory::open_to_all(&pipe)?;
            os::skip_access_times(&pipe);
            let identity = directory::identity(&pipe.metadata()?);
            // SAFETY: a `Descriptor` owns its file and never changes it.
            let pipe = unsafe { AsyncFd::register_with_interest(pipe, Interest::READABLE) }?;
            directory.rename(&draft, &file_name(owner, SUFFIX))?;
            io::Result::Ok((pipe, identity))
        };
        let (pipe, identity) = publish().inspect_err(|_| drop(directory.remove(&draft)))?;
        let (untidy, broken, peers) = Default::default();
        Ok(Self { directory, owner, untidy, broken, pipe, identity, peers })
    }

    /// Whether others can still find this bell, and so this store.
    pub(super) fn is_hanging(&self) -> bool {
        let path = self.directory.path.join(file_name(self.owner, SUFFIX));
        directory::is_still_at(&path, self.pipe.get_ref(), self.identity)
    }

    /// A bell that is left behind has the next session sweep the store.
    pub(super) fn take_down(&self) {
        if !self.untidy.load(Ordering::Relaxed) {
            let _ = self.directory.remove(&file_name(self.owner, SUFFIX));
        }
    }

    pub(super) fn create_file(&self, name: &str) -> io::Result<()> {
        self.directory.create_file(name, &file_name(self.owner, DRAFT_SUFFIX))
    }

    /// Sleeps until the bell rings, and tells `heed` of each ring.
    pub(super) async fn listen(&self, mut heed: impl FnMut(u128, u32)) -> io::Result<Rings> {
        let mut ready = self.pipe.readable().await?;
        let mut rings = [0; RING_BYTES * 32];
        let length = match (&**self.pipe.get_ref()).read(&mut rings) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            other => other?,
        };
        if length < rings.len() {
            ready.clear_ready();
        }
        for ring in rings[..length].chunks_exact(RING_BYTES) {
            if let (Some(key), Some(cell)) = (ring.first_chunk(), ring.last_chunk()) {
                heed(u128::from_le_bytes(*key), u32::from_le_bytes(*cell));
            }
        }
        Ok(if length < rings.len() { Rings::All } else { Rings::Some })
    }

    pub(super) fn ring(&self, owner: u64, key: u128, cell: u32) {
        let mut ring = [0; RING_BYTES];
        ring[..16].copy_from_slice(&key.to_le_bytes());
        ring[16..].copy_from_slice(&cell.to_le_bytes());
        if let Ok(peer) = self.peer(owner) {
            os::write_to_pipe(peer.0.get_ref(), &ring);
        }
    }

    pub(super) fn peer(&self, owner: u64) -> io::Result<Arc<Peer>> {
        if let Some(peer) = lock(&self.peers).get(&owner) {
            return Ok(peer.clone());
        }
        if lock(&self.peers).len() >= IDLE_PEERS {
            self.close_idle_peers();
        }
        let pipe = open_pipe(&self.directory, &file_name(owner, SUFFIX), OFlags::WRONLY)?;
        // SAFETY: a `File` owns its descriptor and never changes it.
        let peer = Arc::new(Peer(unsafe { AsyncFd::register_with_interest(pipe, Interest::ERROR) }?));
        lock(&self.peers).insert(owner, peer.clone());
        Ok(peer)
    }

    pub(super) fn close_idle_peers(&self) {
        lock(&self.peers).retain(|_, peer| Arc::strong_count(peer) > 1);
    }

    /// Whether this owner's bell is missing or has no reader.
    pub(super) fn is_silent(&self, owner: u64) -> bool {
        let opened = self.directory.open(&file_name(owner, SUFFIX), OFlags::WRONLY);
        opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENXIO | libc::ENOENT)))
    }
}

impl Peer {
    /// Sleeps until the bell has no reader. The owner's locks may go a moment later.
    pub(super) async fn hung_up(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }
}

fn open_pipe(directory: &Directory, name: &str, flags: OFlags) -> io::Result<File> {
    let pipe = directory.open(name, flags)?;
    if pipe.metadata()?.file_type().is_fifo() {
        Ok(pipe)
    } else {
        Err(damage("has a bell that is no pipe; remove it"))
    }
}
