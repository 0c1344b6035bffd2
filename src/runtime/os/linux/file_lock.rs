//! The kernel's locks on a file, and the signal that ends a wait for one.

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::runtime::os::{ByteRange, LockKind};

/// It does nothing by default, and programs that handle it must already expect it at any time.
const NUDGE: i32 = libc::SIGURG;

/// An open file that is to be locked.
pub(crate) type Lockable<'a> = BorrowedFd<'a>;

pub(crate) fn lockable<'a>(file: &'a File, _path: &'a Path) -> Lockable<'a> {
    file.as_fd()
}

/// Returns false if another's lock is in the way. A flock(2) lock that the file had is then gone.
pub(crate) fn try_take(file: BorrowedFd<'_>, kind: LockKind) -> io::Result<bool> {
    match request(file, kind, false) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        taken => taken.map(|()| true),
    }
}

/// Blocks. After a [`nudge`] it starts again, with whatever file the descriptor's number means by then.
pub(super) fn take(file: BorrowedFd<'_>, kind: LockKind) -> io::Result<()> {
    request(file, kind, true)
}

fn request(file: BorrowedFd<'_>, kind: LockKind, waits: bool) -> io::Result<()> {
    loop {
        // SAFETY: the only pointer is to a `flock`, which outlives the call.
        let result = unsafe {
            if let Some(range) = kind.range {
                let command = if waits { libc::F_OFD_SETLKW } else { libc::F_OFD_SETLK };
                libc::fcntl(file.as_raw_fd(), command, &describe(range, kind.is_shared)?)
            } else {
                let mode = if kind.is_shared { libc::LOCK_SH } else { libc::LOCK_EX };
                libc::flock(file.as_raw_fd(), if waits { mode } else { mode | libc::LOCK_NB })
            }
        };
        match io::Error::last_os_error() {
            _ if result == 0 => return Ok(()),
            error if error.kind() == io::ErrorKind::Interrupted => {}
            error => return Err(error),
        }
    }
}

/// Whether no other open file has a lock of fcntl(2) that is in the way of this one.
pub(crate) fn has_room(file: BorrowedFd<'_>, kind: LockKind) -> bool {
    let Some(Ok(mut lock)) = kind.range.map(|range| describe(range, kind.is_shared)) else { return false };
    // SAFETY: the command takes a pointer to a `flock`, which outlives the call.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &mut lock) };
    result == 0 && lock.l_type == libc::F_UNLCK as libc::c_short
}

fn describe(range: ByteRange, is_shared: bool) -> io::Result<libc::flock> {
    let offset = |bytes: u64| {
        libc::off_t::try_from(bytes).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidInput, "the range lies beyond the largest offset of a file")
        })
    };
    let l_type = if is_shared { libc::F_RDLCK } else { libc::F_WRLCK } as libc::c_short;
    let l_start = offset(range.start)?;
    let l_len = offset(range.length)?;
    // SAFETY: the structure is plain integers, and zeros count from the start of the file.
    Ok(libc::flock { l_type, l_start, l_len, ..unsafe { zeroed() } })
}

/// Makes the number of `descriptor` mean `other`, in one step.
pub(super) fn point_at(descriptor: BorrowedFd<'_>, other: BorrowedFd<'_>) {
    // SAFETY: both descriptors are open, and stay so.
    unsafe { libc::dup3(other.as_raw_fd(), descriptor.as_raw_fd(), libc::O_CLOEXEC) };
}

/// Lets this thread be nudged, and returns its id for that.
pub(super) fn accept_nudges() -> i32 {
    // SAFETY: the set is plain integers, is initialised before it is read, and outlives the calls.
    unsafe {
        let mut signals = zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, NUDGE);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
    }
    rustix::thread::gettid().as_raw_pid()
}

/// Interrupts the system call of one of our threads. Only a signal with a handler does that, so if the program
/// has none, it gets one that does nothing.
pub(super) fn nudge(thread: i32) {
    extern "C" fn do_nothing(_: i32) {}
    // SAFETY: a `sigaction` is valid as zeros and outlives the calls, and the handler is a plain function.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(NUDGE, null(), &mut action);
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            action.sa_sigaction = do_nothing as extern "C" fn(i32) as usize;
            action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
            libc::sigaction(NUDGE, &action, null_mut());
        }
        libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, NUDGE);
    }
}

/// A descriptor on which every lock fails.
pub(super) fn open_blank() -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    Ok(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}
