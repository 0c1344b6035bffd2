//! The library's calls into the operating system that are unsafe or differ between systems.

#[cfg(target_os = "linux")]
pub(crate) mod file_lock;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
pub(crate) mod network;
#[cfg(target_os = "linux")]
pub(crate) mod private_mount;
#[cfg(target_os = "linux")]
pub(crate) mod procfs;

use std::ffi::CStr;
use std::fs::{DirEntry, File, read_dir};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use rustix::io::{pread, pwrite, retry_on_intr};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::watched::lock;

static OWN_THREADS: PerProcess<Mutex<Vec<i32>>> = PerProcess::new();

/// What Rust gives a thread by default.
const STACK_BYTES: usize = 2 << 20;
/// For the new thread's signal stack and first allocations, the lack of which would abort the process.
const SPARE_BYTES: usize = 1 << 20;

/// Monotonic time that includes suspend: the service's clock does not stop with ours.
pub(crate) fn time_since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec.unsigned_abs(), now.tv_nsec as u32)
}

/// This process's id. Every step of a lock checks it, so it is kept where a fork wipes it.
pub(crate) fn pid() -> u32 {
    #[cfg(target_os = "linux")]
    if let Some(kept) = linux::wiped_by_fork() {
        if kept.load(Ordering::Relaxed) == 0 {
            kept.store(std::process::id(), Ordering::Relaxed);
        }
        return kept.load(Ordering::Relaxed);
    }
    std::process::id()
}

pub(super) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (bytes, access) = (STACK_BYTES + SPARE_BYTES, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, and nothing else learns of it.
    unsafe { munmap(mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE)?, bytes) }?;
    let work = move || {
        let id = thread_id();
        lock(OWN_THREADS.get()).extend(id);
        work();
        lock(OWN_THREADS.get()).retain(|&other| Some(other) != id);
    };
    without_signals(|| {
        std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work).map(drop)
    })
}

/// A thread that starts meanwhile never gets the signals that are meant for the program.
fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: each set is written before it is read, and outlives the calls.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        started
    }
}

fn thread_id() -> Option<i32> {
    #[cfg(target_os = "linux")]
    return Some(rustix::thread::gettid().as_raw_pid());
    #[cfg(not(target_os = "linux"))]
    None
}

/// Whether the process is known to have no thread but this one and the library's.
pub(super) fn is_last_thread() -> bool {
    let id = |thread: io::Result<DirEntry>| thread.ok()?.file_name().to_str()?.parse().ok();
    let is_ours = |id| Some(id) == thread_id() || lock(OWN_THREADS.get()).contains(&id);
    read_dir("/proc/self/task").is_ok_and(|mut threads| threads.all(|thread| id(thread).is_some_and(is_ours)))
}

/// Writes all or nothing of `bytes` under a limit on file size, where the system would kill the process.
pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| offset + bytes.len() as u64 > limit) {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    let written = retry_on_intr(|| pwrite(file, bytes, offset))?;
    file.write_all_at(&bytes[written..], offset + written as u64)
}

/// A plain system call, without the C library's work for cancelling a thread.
pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    Ok(pread(file, bytes, offset)?)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The effective user's name, or its number where it has none.
pub(crate) fn user_name() -> String {
    let uid = rustix::process::geteuid().as_raw();
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = [0; 4096];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a live local of the stated size. On success `found` points to `entry`,
    // whose name is a C string inside `strings`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
        match found.as_ref() {
            Some(entry) => CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned(),
            None => uid.to_string(),
        }
    }
}

pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: `hook` is a plain function, which lives as long as the process.
    unsafe { libc::atexit(hook) };
}

/// A global that a forked child starts afresh, without touching the parent's copy: a lock inside that one
/// may be held by a thread that the child does not have.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        let pid = pid();
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from `Box::leak` below, and is never freed.
            if let Some((owner, value)) = unsafe { current.as_ref() }
                && *owner == pid
            {
                return value;
            }
            let fresh = Box::leak(Box::new((pid, T::default())));
            let _ = self.0.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

/// A file in `directory` that has no name yet, and so goes with the process.
pub(crate) fn create_unnamed(directory: &std::path::Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(open(directory, flags, Mode::from_raw_mode(0o666))?.into())
    }
    #[cfg(not(target_os = "linux"))]
    Err(io::Error::new(io::ErrorKind::Unsupported, directory.display().to_string()))
}

/// Names a file from [`create_unnamed`], unless the name is taken.
pub(crate) fn link_unnamed(file: &File, path: &std::path::Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let source = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}
