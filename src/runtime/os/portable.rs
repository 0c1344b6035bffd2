//! What macOS and Windows do alike: the standard library's lock on a whole file, and doing without Linux's extras.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, Instant};

use super::{Access, Held, Identity, LockKind, identity_of, open_at_once, was_taken};
use crate::model::error::Result;
use crate::runtime::background;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A file that we have opened in order to lock it.
#[derive(Clone, Copy)]
pub(crate) struct Lockable<'a> {
    file: &'a File,
    path: &'a Path,
}

pub(crate) fn lockable<'a>(file: &'a File, path: &'a Path) -> Lockable<'a> {
    Lockable { file, path }
}

pub(crate) fn identity_of_lockable(file: Lockable<'_>) -> io::Result<Identity> {
    identity_of(file.file)
}

pub(crate) fn path_of(file: Lockable<'_>) -> Option<PathBuf> {
    dunce::canonicalize(file.path).ok()
}

/// Opens the same file anew.
pub(crate) fn reopen(file: Lockable<'_>) -> io::Result<File> {
    let again = open_at_once(file.path, Access::Read)?;
    let is_the_same = identity_of(&again)? == identity_of(file.file)?;
    if is_the_same { Ok(again) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// Nobody else has the open file, and we ask only before we have locked it.
pub(crate) fn held(_: Lockable<'_>, _: LockKind) -> Held {
    Held::No
}

/// Only Linux takes locks on ranges.
pub(crate) fn has_room(_: Lockable<'_>, _: LockKind) -> bool {
    false
}

/// Only Linux shows the locks of other processes.
pub(crate) fn is_under_shared_lock(_: Identity, _: LockKind) -> bool {
    false
}

/// Returns false if another's lock is in the way.
pub(crate) fn try_take(Lockable { file, .. }: Lockable<'_>, kind: LockKind) -> io::Result<bool> {
    was_taken(if kind.is_shared { file.try_lock_shared() } else { file.try_lock() })
}

/// Tries for the lock until `time_is_up`, on any executor, and returns whether the file got it. A wait in the kernel could
/// not be called off.
pub(crate) async fn wait_for_lock(
    file: Lockable<'_>,
    kind: LockKind,
    time_is_up: impl Future,
) -> Result<io::Result<bool>> {
    let runtime = background()?;
    let began = Instant::now();
    let mut time_is_up = pin!(time_is_up);
    loop {
        let pause = (began.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        tokio::select! {
            biased;
            _ = &mut time_is_up => return Ok(try_take(file, kind)),
            slept = runtime.sleep(pause) => slept?,
        }
        match try_take(file, kind) {
            Ok(false) => {}
            taken => return Ok(taken),
        }
    }
}

pub(crate) fn pid() -> u32 {
    std::process::id()
}

/// It is not known.
pub(crate) fn is_last_thread() -> bool {
    false
}

/// All threads count as alike.
pub(crate) fn thread_niceness() -> i32 {
    0
}

/// No process has a file system of its own.
pub(crate) fn is_private_mount(_directory: &Path) -> bool {
    false
}

pub(crate) fn skip_access_times(_: &File) {}

pub(crate) fn create_unnamed(_directory: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn link_unnamed(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
