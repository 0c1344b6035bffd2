//! What /proc tells of files and their locks. It decides only who queues, never who holds.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{FileType, Mode, OFlags};

use super::files::type_of;
use crate::runtime::os::{ByteRange, Held, Identity, LockKind};

pub(crate) fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// The lock of that kind that this open file has, on any of those bytes.
pub(crate) fn held(file: BorrowedFd<'_>, kind: LockKind) -> Held {
    fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))
        .map_or(Held::Unknown, |info| held_in(&info, kind))
}

/// Opens the same file or directory anew. Opening anything else, such as a terminal, could do more than that.
pub(crate) fn reopen(file: BorrowedFd<'_>) -> io::Result<File> {
    if !matches!(type_of(file)?, FileType::RegularFile | FileType::Directory) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let open = |access| rustix::fs::open(&path, access | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
    Ok(open(OFlags::RDONLY).or_else(|_| open(OFlags::WRONLY))?.into())
}

/// Whether this process runs under a shared lock on the file: one that it inherited, or that an ancestor has.
pub(crate) fn is_under_shared_lock(identity: Identity, kind: LockKind) -> bool {
    // /proc may have the ids of another namespace than ours.
    let own = fs::read_link("/proc/self").ok().and_then(|id| id.to_str()?.parse().ok());
    let holds = |pid: u32, number: &str| {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
        (held_in(&info, kind) == Held::Shared).then_some(())?;
        let flags = i32::from_str_radix(field(&info, "flags:")?, 8).ok()?;
        let file = fs::metadata(format!("/proc/{pid}/fd/{number}")).ok()?;
        // What closes on `exec` was opened by this process, perhaps for another thread.
        Some((file.dev(), file.ino()) == identity && (Some(pid) != own || flags & libc::O_CLOEXEC == 0))
    };
    std::iter::successors(own, |&pid| parent_of(pid)).any(|pid| {
        let mut open = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
        open.any(|entry| holds(pid, &entry.file_name().to_string_lossy()) == Some(true))
    })
}

fn parent_of(pid: u32) -> Option<u32> {
    field(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?), "PPid:")?.parse().ok()
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn held_in(info: &str, kind: LockKind) -> Held {
    let word = if kind.is_fcntl() { " OFDLCK " } else { " FLOCK " };
    let mut locks = info.lines().filter(|line| line.starts_with("lock:") && line.contains(word));
    match locks.find(|lock| kind.range.is_none_or(|range| touches(lock, range))) {
        None => Held::No,
        Some(lock) if lock.contains(" READ ") => Held::Shared,
        Some(_) => Held::Exclusive,
    }
}

/// The line of a lock ends with its first byte and its last, which may be `EOF`.
fn touches(lock: &str, range: ByteRange) -> bool {
    let mut words = lock.split_whitespace().rev().map(|word| word.parse().ok());
    let last = words.next().flatten().unwrap_or(u64::MAX);
    let first = words.next().flatten().unwrap_or(0);
    range.start <= last && (range.length == 0 || first < range.start.saturating_add(range.length))
}
