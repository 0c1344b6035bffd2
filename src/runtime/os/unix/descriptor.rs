//! Descriptors that a forked child does not keep, so that it cannot keep a dead parent's locks alive.
//!
//! Each is in a register, whose lock `fork` takes first, before any lock is set on it. Opening and closing can
//! hang, so they are done outside that lock. A child that is spawned without the fork handlers loses them at `exec`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::runtime::os;
use crate::runtime::watched::lock;

static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The forking thread's hold on [`OPEN`]. It has no destructor, so it works while a thread ends too.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, BTreeSet<RawFd>>>>> = const { Cell::new(None) };
}

pub(crate) struct Descriptor {
    file: Option<File>,
    pid: u32,
}

impl Descriptor {
    pub(crate) fn open(open: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        hook()?;
        loop {
            let (forks, file) = (FORKS.load(Ordering::SeqCst), open()?);
            let mut register = lock(&OPEN);
            // Otherwise a child may have a copy that it knows nothing of.
            if FORKS.load(Ordering::SeqCst) == forks {
                register.insert(file.as_raw_fd());
                return Ok(Self { file: Some(file), pid: os::pid() });
            }
        }
    }

    /// Another descriptor of the same open file. A child that had a stray copy of it would share its locks, so it is
    /// made under the register's lock. For the same reason, point it at another file before dropping it.
    #[cfg(not(portable))]
    pub(crate) fn duplicate(file: std::os::fd::BorrowedFd<'_>) -> io::Result<Self> {
        hook()?;
        let mut register = lock(&OPEN);
        let file = File::from(file.try_clone_to_owned()?);
        register.insert(file.as_raw_fd());
        Ok(Self { file: Some(file), pid: os::pid() })
    }

    /// Whether this is a forked child. The descriptor was closed at the fork, and its number may be another file's.
    pub(crate) fn is_inherited(&self) -> bool {
        self.pid != os::pid()
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        self.file.as_ref().expect("the file is there until the drop")
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.deref().as_raw_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(self.file.take());
        }
        lock(&OPEN).remove(&self.as_raw_fd());
    }
}

fn hook() -> io::Result<()> {
    // A `Once` could be inherited half done, and never finish.
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(Ordering::Acquire) {
        // SAFETY: the handlers are plain functions, which live as long as the process.
        match unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } {
            0 => HOOKED.store(true, Ordering::Release),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    Ok(())
}

// The handlers may be installed more than once, so each may run again.
extern "C" fn before_fork() {
    FORKING.set(FORKING.take().or_else(|| Some(ManuallyDrop::new(lock(&OPEN)))));
}

extern "C" fn in_parent() {
    FORKS.fetch_add(1, Ordering::SeqCst);
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut register) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    // Leaked, because the allocator may not be usable yet.
    for &descriptor in ManuallyDrop::new(std::mem::take(&mut *register)).iter() {
        // SAFETY: the descriptor is open, and its owner never uses or closes it in another process.
        unsafe { libc::close(descriptor) };
    }
}
