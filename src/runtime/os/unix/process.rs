//! This process, its threads and its machine.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::geteuid;
use rustix::time::clock_gettime;

use crate::runtime::os::{CLOCK_WITH_SUSPEND, Limit, run_as_own_thread};

/// What Rust gives a thread by default.
const STACK_BYTES: usize = 2 << 20;
/// For the new thread's signal stack and first allocations, the lack of which would abort the process.
const SPARE_BYTES: usize = 1 << 20;

/// Monotonic time that includes suspend: the service's clock does not stop with ours.
pub(crate) fn time_since_boot() -> Duration {
    let now = clock_gettime(CLOCK_WITH_SUSPEND);
    Duration::new(now.tv_sec.unsigned_abs(), now.tv_nsec as u32)
}

pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (bytes, access) = (STACK_BYTES + SPARE_BYTES, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, and nothing else learns of it.
    unsafe { munmap(mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE)?, bytes) }?;
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    without_signals(|| thread.spawn(|| run_as_own_thread(work)).map(drop))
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

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The effective user's name, or its number where it has none.
pub(crate) fn user_name() -> String {
    let uid = geteuid().as_raw();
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

/// The limit that has caused `error`, if one has.
pub(crate) fn limit_behind(error: &io::Error) -> Option<Limit> {
    match error.raw_os_error()? {
        libc::EFBIG => Some(Limit::FileSize),
        libc::ENOMEM => Some(Limit::Memory),
        libc::EMFILE | libc::ENFILE => Some(Limit::OpenFiles),
        _ => None,
    }
}

/// Where this user's locks are. It depends on no variable.
pub(crate) fn default_directory() -> io::Result<PathBuf> {
    Ok(format!("/var/tmp/fairlock-{}", geteuid().as_raw()).into())
}

/// Where the settings for all users of the machine are.
pub(crate) fn settings_directory() -> io::Result<PathBuf> {
    Ok("/etc/fairlock".into())
}

#[cfg(feature = "postgres")]
pub(crate) async fn connect_to_socket(path: PathBuf) -> io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(path).await
}
