//! An owner's beacon, and its wake-ups: datagrams on the loopback interface, to the port that ends its number.
//!
//! They are only hints. Anyone can send one, any may be lost, and an owner that may have no socket does without.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use super::directory::{self, Directory};
use super::format::{BELL_SUFFIX, Cell, owners_file};
use super::marks;
use crate::runtime::Runtime;
use crate::runtime::blocking::Bell;
use crate::runtime::os::{self, Descriptor, Identity};
use crate::runtime::watched::lock;

pub(super) struct Doorbell {
    pub(super) directory: Arc<Directory>,
    beacon: Descriptor,
    identity: Identity,
    socket: Option<Socket>,
    /// Who has asked to hear of a cell of ours, by its queue's key and its index.
    watchers: Mutex<BTreeMap<(u128, u32), BTreeSet<u64>>>,
}

/// Tokio's half would send nothing until it had been polled.
struct Socket {
    sender: UdpSocket,
    receiver: tokio::net::UdpSocket,
    port: u16,
}

impl Socket {
    fn open() -> io::Result<Self> {
        let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let receiver = sender.try_clone()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        Ok(Self {
            port: sender.local_addr()?.port(),
            sender,
            receiver: tokio::net::UdpSocket::from_std(receiver)?,
        })
    }
}

/// A wake-up, or with a `watcher` the request for one.
pub(super) struct Ring {
    pub(super) key: u128,
    pub(super) cell: u32,
    pub(super) watcher: Option<Watcher>,
}

pub(super) struct Watcher {
    pub(super) owner: u64,
    /// The [`look_of`] the cell, when it last read that.
    pub(super) has_seen: u64,
}

/// What a watcher cares for in a cell that stands: which ticket it has, and whether that has claimed.
pub(super) fn look_of(cell: &Cell) -> u64 {
    cell.sequence << 1 | u64::from(cell.slot.is_some())
}

impl Ring {
    const MOST_BYTES: usize = 36;

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::from(self.key.to_le_bytes());
        bytes.extend(self.cell.to_le_bytes());
        if let Some(watcher) = &self.watcher {
            bytes.extend(watcher.owner.to_le_bytes());
            bytes.extend(watcher.has_seen.to_le_bytes());
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        let (cell, rest) = rest.split_first_chunk()?;
        let watcher = match rest.as_chunks() {
            ([owner, seen], []) => {
                Some(Watcher { owner: u64::from_le_bytes(*owner), has_seen: u64::from_le_bytes(*seen) })
            }
            _ => None,
        };
        Some(Self { key: u128::from_le_bytes(*key), cell: u32::from_le_bytes(*cell), watcher })
    }
}

impl Doorbell {
    /// The beacon is lit before it has its name, so one that is dark is a dead owner's.
    pub(super) fn create(mut directory: Directory, _: &Arc<dyn Runtime>) -> io::Result<Self> {
        let socket = Socket::open().ok();
        directory.owner = directory.owner & !u64::from(u16::MAX)
            | u64::from(socket.as_ref().map_or(0, |socket| socket.port));
        let draft = directory.new_draft_name();
        let publish = || {
            let beacon = Descriptor::open(|| directory.open_or_create(&draft, true))?;
            os::light(&beacon)?;
            let identity = os::identity_of(&beacon)?;
            directory.rename(&draft, &owners_file(directory.owner, BELL_SUFFIX))?;
            io::Result::Ok((beacon, identity))
        };
        let (beacon, identity) = publish().inspect_err(|_| drop(directory.remove(&draft)))?;
        Ok(Self { directory: directory.into(), beacon, identity, socket, watchers: Mutex::default() })
    }

    /// Whether others can still find this beacon, and so this store.
    pub(super) fn is_at_path(&self) -> bool {
        let path = self.directory.path.join(owners_file(self.directory.owner, BELL_SUFFIX));
        directory::is_still_at(&path, &self.beacon, self.identity)
    }

    /// Whether others can see that we live.
    pub(super) fn is_in_sight(&self) -> bool {
        self.is_at_path()
    }

    /// The open file that keeps our tickets standing.
    pub(super) fn evidence<'a>(&'a self, _queue: &'a File) -> &'a File {
        &self.beacon
    }

    pub(super) fn for_callers(&self) -> Option<Weak<dyn Bell>> {
        None
    }

    /// A beacon that is left behind has the next session sweep the store.
    pub(super) fn remove(&self) {
        if !self.directory.is_untidy.load(Ordering::Relaxed) {
            let _ = self.directory.remove(&owners_file(self.directory.owner, BELL_SUFFIX));
        }
    }

    /// Sleeps until there is a datagram, and tells `heed` of it.
    pub(super) async fn listen(&self, heed: impl FnMut(Ring)) -> io::Result<()> {
        let Some(socket) = &self.socket else { return std::future::pending().await };
        let mut bytes = [0; Ring::MOST_BYTES];
        match socket.receiver.recv(&mut bytes).await {
            // That is how Windows tells that an earlier one of ours has reached nobody.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            length => Ring::decode(&bytes[..length?]).into_iter().for_each(heed),
        }
        crate::runtime::yield_now().await;
        Ok(())
    }

    /// The port of a dead owner may be another program's by now.
    pub(super) fn wake(&self, owner: u64, key: u128, cell: u32) {
        if marks::is_alive(&self.directory.path, owner).unwrap_or(false) {
            self.send(owner, &Ring { key, cell, watcher: None });
        }
    }

    /// Asks the owner of a cell, who has just been seen to live, to tell us when that changes.
    pub(super) fn ask(&self, key: u128, cell: &Cell) {
        let watcher = Watcher { owner: self.directory.owner, has_seen: look_of(cell) };
        self.send(cell.owner, &Ring { key, cell: cell.index, watcher: Some(watcher) });
    }

    fn send(&self, owner: u64, ring: &Ring) {
        if let Some(socket) = &self.socket {
            let _ = socket.sender.send_to(&ring.encode(), (Ipv4Addr::LOCALHOST, owner as u16));
        }
    }

    /// A stranger's datagrams must not fill our memory.
    pub(super) fn add_watcher(&self, owner: u64, key: u128, cell: u32) {
        if marks::is_alive(&self.directory.path, owner).unwrap_or(false) {
            lock(&self.watchers).entry((key, cell)).or_default().insert(owner);
        }
    }

    /// Each has to ask again after that.
    pub(super) fn wake_watchers(&self, key: u128, cell: u32) {
        let watchers = lock(&self.watchers).remove(&(key, cell));
        for watcher in watchers.into_iter().flatten() {
            self.wake(watcher, key, cell);
        }
    }

    /// Nothing is kept open for them.
    pub(super) fn close_idle_peers(&self) {}
}

pub(super) fn is_dead(directory: &Directory, owner: u64) -> bool {
    marks::is_alive(&directory.path, owner).is_ok_and(|is_alive| !is_alive)
}
