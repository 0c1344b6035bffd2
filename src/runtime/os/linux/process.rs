//! This process and its threads.

use std::cell::Cell;
use std::fs::{DirEntry, read_dir};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::thread::gettid;
use rustix::time::ClockId;

use crate::runtime::os::PerProcess;
use crate::runtime::watched::lock;

pub(crate) const CLOCK_WITH_SUSPEND: ClockId = ClockId::Boottime;

static OWN_THREADS: PerProcess<Mutex<Vec<i32>>> = PerProcess::new();

/// This process's id. Every step of a lock checks it, so it is kept where a fork wipes it.
pub(crate) fn pid() -> u32 {
    let Some(kept) = wiped_by_fork() else { return std::process::id() };
    if kept.load(Ordering::Relaxed) == 0 {
        kept.store(std::process::id(), Ordering::Relaxed);
    }
    kept.load(Ordering::Relaxed)
}

fn wiped_by_fork() -> Option<&'static AtomicU32> {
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

pub(crate) fn run_as_own_thread(work: impl FnOnce()) {
    let id = gettid().as_raw_pid();
    lock(OWN_THREADS.get()).push(id);
    work();
    lock(OWN_THREADS.get()).retain(|&other| other != id);
}

/// Whether the process is known to have no thread but this one and the library's.
pub(crate) fn is_last_thread() -> bool {
    let id = |thread: io::Result<DirEntry>| thread.ok()?.file_name().to_str()?.parse().ok();
    let is_ours = |id| id == gettid().as_raw_pid() || lock(OWN_THREADS.get()).contains(&id);
    read_dir("/proc/self/task").is_ok_and(|mut threads| threads.all(|thread| id(thread).is_some_and(is_ours)))
}
