//! What /proc tells of files and their locks. It decides only who queues, never who holds.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::file_lock::Kind;

pub(crate) fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// Whether this open file has a lock of that kind, in either mode. `None` if that cannot be seen.
pub(crate) fn has_lock(file: BorrowedFd<'_>, kind: Kind) -> Option<bool> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    Some(locks(&info, kind).next().is_some())
}

/// Whether this process runs under a shared lock on the file: one that it inherited, or that an ancestor has.
pub(crate) fn is_under_shared_lock(identity: (u64, u64), kind: Kind) -> bool {
    let own = std::process::id();
    let holds = |pid: u32, number: &str| {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
        locks(&info, kind).find(|lock| lock.contains(" READ "))?;
        let flags = i32::from_str_radix(field(&info, "flags:")?, 8).ok()?;
        let file = fs::metadata(format!("/proc/{pid}/fd/{number}")).ok()?;
        // What closes on `exec` was opened by this process, perhaps for another thread.
        Some((file.dev(), file.ino()) == identity && (pid != own || flags & libc::O_CLOEXEC == 0))
    };
    std::iter::successors(Some(own), |&pid| status(pid, "PPid:")?.parse().ok()).any(|pid| {
        let mut open = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
        open.any(|entry| holds(pid, &entry.file_name().to_string_lossy()) == Some(true))
    })
}

pub(crate) fn is_stopped(pid: u32) -> bool {
    status(pid, "State:").is_some_and(|state| state.starts_with('T'))
}

fn status(pid: u32, name: &str) -> Option<String> {
    field(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?), name).map(String::from)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn locks(info: &str, kind: Kind) -> impl Iterator<Item = &str> {
    let word = if kind.is_fcntl { " OFDLCK " } else { " FLOCK " };
    info.lines().filter(move |line| line.starts_with("lock:") && line.contains(word))
}
