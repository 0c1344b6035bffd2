//! Open file description locks on ranges of bytes. They belong to one `open`, go when its last descriptor closes, and can
//! be seen without being taken.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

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
