//! The library's calls into the operating system that are unsafe or differ between systems.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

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
    let Some(kept) = wiped_by_fork() else { return std::process::id() };
    if kept.load(Ordering::Relaxed) == 0 {
        kept.store(std::process::id(), Ordering::Relaxed);
    }
    kept.load(Ordering::Relaxed)
}

#[cfg(target_os = "linux")]
fn wiped_by_fork() -> Option<&'static AtomicU32> {
    use std::sync::atomic::AtomicBool;

    use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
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

#[cfg(not(target_os = "linux"))]
fn wiped_by_fork() -> Option<&'static AtomicU32> {
    None
}

/// How readily the scheduler puts this thread aside, as of the first time that it asked.
pub(crate) fn thread_niceness() -> i32 {
    thread_local!(static KNOWN: Cell<Option<i32>> = const { Cell::new(None) });
    let niceness = KNOWN.get().unwrap_or_else(|| {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointer.
        if unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK == libc::SCHED_IDLE {
            return i32::MAX;
        }
        rustix::process::getpriority_process(None).unwrap_or_default()
    });
    KNOWN.set(Some(niceness));
    niceness
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The effective user's name, or its number where it has none.
pub(crate) fn user_name() -> String {
    let uid = rustix::process::geteuid().as_raw();
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::uninit();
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
pub(crate) fn create_unnamed(directory: &std::path::Path) -> std::io::Result<std::fs::File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(open(directory, flags, Mode::from_raw_mode(0o666))?.into())
    }
    #[cfg(not(target_os = "linux"))]
    Err(std::io::Error::new(std::io::ErrorKind::Unsupported, directory.display().to_string()))
}

/// Names a file from [`create_unnamed`], unless the name is taken.
pub(crate) fn link_unnamed(file: &std::fs::File, path: &std::path::Path) -> std::io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let source = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}
