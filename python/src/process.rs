//! This process's id. Each step of a hold checks it, so it is kept until a fork.

use std::sync::atomic::{AtomicU32, Ordering};

static KEPT: AtomicU32 = AtomicU32::new(0);

pub fn pid() -> u32 {
    let kept = KEPT.load(Ordering::Relaxed);
    if kept != 0 {
        return kept;
    }
    let pid = std::process::id();
    if is_told_of_forks() {
        KEPT.store(pid, Ordering::Relaxed);
    }
    pid
}

/// There are none.
#[cfg(windows)]
fn is_told_of_forks() -> bool {
    true
}

/// The C library's hook also runs where Python's do not, as under uWSGI.
#[cfg(unix)]
fn is_told_of_forks() -> bool {
    use std::sync::atomic::AtomicBool;

    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn forget() {
        KEPT.store(0, Ordering::Relaxed);
    }
    // SAFETY: the handler is a plain function, and Python never unloads a module.
    let is_hooked =
        IS_HOOKED.load(Ordering::Relaxed) || unsafe { libc::pthread_atfork(None, None, Some(forget)) } == 0;
    IS_HOOKED.store(is_hooked, Ordering::Relaxed);
    is_hooked
}
