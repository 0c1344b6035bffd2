//! A directory of locks, and what docs/internals/format.md lets another program see in it.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use fairlock::blocking::{Client, Guard};
use fairlock::{Error, ErrorKind};
use tempfile::TempDir;

use super::helper::Helper;
use crate::support::{LIMIT, eventually, scratch_dir};

pub const AREA: i64 = 1 << 40;

pub struct Site {
    pub scratch: TempDir,
    pub path: PathBuf,
}

impl Site {
    pub fn new() -> Self {
        let scratch = scratch_dir();
        let path = scratch.path().canonicalize().unwrap().join("locks");
        fs::create_dir(&path).unwrap();
        Self { scratch, path }
    }

    pub fn address(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address()).unwrap()
    }

    pub fn helper(&self) -> Helper {
        let mut helper = Helper::start();
        helper.order(&format!("connect {}", self.address()));
        helper
    }

    pub fn store(&self) -> PathBuf {
        self.path.join("fairlock.d")
    }

    pub fn files(&self) -> Vec<String> {
        files_in(&self.store())
    }

    /// The file of the one name that is in use.
    pub fn queue_file(&self) -> PathBuf {
        let mut queues = self.files();
        queues.retain(|file| file.ends_with(".queue"));
        assert_eq!(queues.len(), 1, "{queues:?}");
        self.store().join(&queues[0])
    }

    pub fn wait_for_queue(&self, name: &str, length: usize) {
        let client = self.client();
        eventually("the queue to reach its length", || client.queue(name).unwrap().len() == length);
        client.close().unwrap();
    }

    pub fn wait_until_tidy(&self) {
        crate::chaos::wait_until_tidy(&self.path);
    }
}

pub fn files_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
pub fn lock(client: &Client, name: &str) -> Guard {
    client.mutex(name).unwrap().lock().timeout(LIMIT).wait().unwrap()
}

pub fn try_lock(client: &Client, name: &str) -> Result<Guard, Error> {
    client.mutex(name).unwrap().try_lock().wait()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, text: &str) {
    let Err(error) = result else { panic!("it succeeded, and should have failed as {kind:?}") };
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

pub fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

/// Takes a lock on these bytes, which lasts until the file is closed.
pub fn lock_bytes(file: &File, kind: i32, start: i64, length: i64) {
    range_lock(file, libc::F_OFD_SETLK, kind, start, length);
}

/// The start and length of someone else's lock in this area.
pub fn find_lock(file: &File, area: i64) -> Option<(i64, i64)> {
    let found = range_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, area * AREA, AREA);
    (i32::from(found.l_type) != libc::F_UNLCK).then_some((found.l_start - area * AREA, found.l_len))
}

fn range_lock(file: &File, command: i32, kind: i32, l_start: i64, l_len: i64) -> libc::flock {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the command takes a pointer to a `flock`, which outlives the call.
    assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) }, 0);
    lock
}
