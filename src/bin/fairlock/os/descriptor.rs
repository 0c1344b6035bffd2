//! Descriptors that the caller names by number, and the giving up of their locks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

pub fn inherited(number: i32) -> Option<BorrowedFd<'static>> {
    // SAFETY: the descriptor is open, and since we did not open it, nothing of ours closes it.
    unsafe { (libc::fcntl(number, libc::F_GETFD) != -1).then(|| BorrowedFd::borrow_raw(number)) }
}

pub fn unlock(file: BorrowedFd<'_>, is_fcntl: bool) -> io::Result<()> {
    if !is_fcntl {
        return Ok(rustix::fs::flock(file, rustix::fs::FlockOperation::Unlock)?);
    }
    // SAFETY: a `flock` is plain integers, where zeros mean the whole file, and it outlives the call.
    let result = unsafe {
        let whole = libc::flock { l_type: libc::F_UNLCK as libc::c_short, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole)
    };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
