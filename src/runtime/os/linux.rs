//! The calls that only Linux has, or that have been checked only there.
//!
//! Range locks here are open file description locks: they belong to one `open`, go when its last
//! descriptor closes, and can be seen without being taken.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use rustix::fs::{AtFlags, CWD, FileType, OFlags, StatxFlags, makedev, statat, statx};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::path::Arg;

pub(crate) fn wiped_by_fork() -> Option<&'static AtomicU32> {
    static IS_TRIED: AtomicBool = AtomicBool::new(false);
    static PAGE: AtomicPtr<AtomicU32> = AtomicPtr::new(std::ptr::null_mut());
    // A `Once` could be inherited half done, and never finish.
    if !IS_TRIED.load(Ordering::Relaxed) && !IS_TRIED.swap(true, Ordering::Relaxed) {
        let (length, access) = (size_of::<AtomicU32>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new, and the advice is about it alone.
        let page = unsafe {
            let page = mmap_anonymous(std::ptr::null_mut(), length, access, MapFlags::PRIVATE).ok()?;
            // Some emulators accept any advice, even this nonsense, and follow none.
            let is_heeded = libc::madvise(page, length, -1) != 0;
            madvise(page, length, Advice::LinuxWipeOnFork).ok().filter(|()| is_heeded).map(|()| page)?
        };
        PAGE.store(page.cast(), Ordering::Release);
    }
    // SAFETY: the pointer is null or to that page, which starts as zeros and is never unmapped.
    unsafe { PAGE.load(Ordering::Acquire).as_ref() }
}

/// How readily the scheduler puts this thread aside, as of the first time that it asked.
pub(crate) fn thread_niceness() -> i32 {
    thread_local!(static KNOWN: Cell<Option<i32>> = const { Cell::new(None) });
    let niceness = KNOWN.get().unwrap_or_else(|| {
        // SAFETY: the call takes no pointer.
        if unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK == libc::SCHED_IDLE {
            return i32::MAX;
        }
        rustix::process::getpriority_process(None).unwrap_or_default()
    });
    KNOWN.set(Some(niceness));
    niceness
}

#[derive(Clone, Copy)]
pub(crate) enum Hold {
    Shared,
    Exclusive,
    None,
}

/// Sets our lock on `range`. Returns false, without waiting, if another's is in the way.
pub(crate) fn set_lock(file: &File, range: Range<u64>, hold: Hold) -> io::Result<bool> {
    match range_lock(file, false, range, hold) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        other => other.map(|_| true),
    }
}

/// Any one lock on `range` that is not ours.
pub(crate) fn find_lock(file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    let found = range_lock(file, true, range, Hold::Exclusive)?;
    let start = found.l_start as u64;
    Ok((found.l_type != libc::F_UNLCK as libc::c_short).then(|| start..start + found.l_len as u64))
}

fn range_lock(file: &File, test: bool, range: Range<u64>, hold: Hold) -> io::Result<libc::flock> {
    let offset = |bytes: u64| {
        libc::off_t::try_from(bytes).map_err(|_| io::Error::other("needs a build with 64-bit file offsets"))
    };
    // SAFETY: the structure is plain integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_start, lock.l_len) = (offset(range.start)?, offset(range.end - range.start)?);
    lock.l_type = match hold {
        Hold::Shared => libc::F_RDLCK,
        Hold::Exclusive => libc::F_WRLCK,
        Hold::None => libc::F_UNLCK,
    } as libc::c_short;
    let command = if test { libc::F_OFD_GETLK } else { libc::F_OFD_SETLK };
    // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

/// Spares the journal a record for each read of a file that keeps changing. Only the file's owner may.
pub(crate) fn skip_access_times(file: &File) {
    let _ = rustix::fs::fcntl_setfl(file, OFlags::NOATIME | OFlags::NONBLOCK);
}

/// The device and inode of the file at `path`, or of the link.
pub(crate) fn identity_at(path: &Path) -> io::Result<(u64, u64)> {
    Ok(look(CWD, path, AtFlags::SYMLINK_NOFOLLOW)?.0)
}

pub(crate) fn identity_of(file: impl AsFd) -> io::Result<(u64, u64)> {
    Ok(look(file, c"", AtFlags::EMPTY_PATH)?.0)
}

pub(crate) fn type_of(file: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(look(file, c"", AtFlags::EMPTY_PATH)?.1))
}

/// A file's identity and mode. Once its times have been asked for, Linux gives its next write a journal record.
fn look(directory: impl AsFd, path: impl Arg + Copy, flags: AtFlags) -> io::Result<((u64, u64), u32)> {
    match statx(&directory, path, flags, StatxFlags::INO | StatxFlags::TYPE) {
        Ok(found) => {
            Ok(((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino), found.stx_mode.into()))
        }
        Err(Errno::NOENT) => Err(Errno::NOENT.into()),
        Err(_) => {
            Ok(statat(directory, path, flags).map(|found| ((found.st_dev, found.st_ino), found.st_mode))?)
        }
    }
}

/// Writes to a pipe that may have no reader, whatever the program does with SIGPIPE.
pub(crate) fn write_to_pipe(pipe: &File, bytes: &[u8]) {
    // SAFETY: the sets and the time are plain integers, for which zero is valid, and every pointer is to a live local.
    unsafe {
        let [mut sigpipe, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigemptyset(&mut sigpipe);
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
        if rustix::io::write(pipe, bytes) == Err(Errno::PIPE) {
            // Takes the signal, unless the program has just discarded it.
            libc::sigtimedwait(&sigpipe, std::ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}
