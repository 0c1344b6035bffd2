//! This process, its threads and its machine.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use known_folders::{KnownFolder, get_known_folder_path};
use windows_sys::Win32::Foundation::ERROR_TOO_MANY_OPEN_FILES;
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

use crate::runtime::os::Limit;

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

/// Monotonic time that includes suspend: the service's clock does not stop with ours.
pub(crate) fn time_since_boot() -> Duration {
    let mut ticks = 0;
    let mut per_second = 1;
    // SAFETY: each call writes one integer, and neither can fail.
    unsafe {
        QueryPerformanceCounter(&mut ticks);
        QueryPerformanceFrequency(&mut per_second);
    }
    Duration::from_nanos((i128::from(ticks) * 1_000_000_000 / i128::from(per_second)) as u64)
}

pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

pub(crate) fn host_name() -> String {
    whoami::hostname().unwrap_or_default()
}

pub(crate) fn user_name() -> String {
    whoami::username().unwrap_or_default()
}

/// Only the first hook is kept.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    static HOOK: OnceLock<extern "C" fn()> = OnceLock::new();
    extern "C" fn call_hook() {
        // A DLL's hooks run when every other thread has been killed, perhaps with a lock in hand.
        if RtlDllShutdownInProgress() == 0 {
            HOOK.get().into_iter().for_each(|hook| hook());
        }
    }
    HOOK.get_or_init(|| hook);
    // SAFETY: it is a plain function, which lives as long as this module's hooks do.
    unsafe { libc::atexit(call_hook) };
}

/// The limit that has caused `error`, if one has.
pub(crate) fn limit_behind(error: &io::Error) -> Option<Limit> {
    if error.raw_os_error() == Some(ERROR_TOO_MANY_OPEN_FILES.cast_signed()) {
        return Some(Limit::OpenFiles);
    }
    (error.kind() == io::ErrorKind::OutOfMemory).then_some(Limit::Memory)
}

/// Where this user's locks are. It depends on no variable. Under AppData, a program from the Microsoft Store would have a
/// copy of its own.
pub(crate) fn default_directory() -> io::Result<PathBuf> {
    Ok(known(KnownFolder::Profile, "this user's profile")?.join(".fairlock"))
}

/// Where the settings for all users of the machine are. Under ProgramData, any user could make them.
pub(crate) fn settings_directory() -> io::Result<PathBuf> {
    Ok(known(KnownFolder::ProgramFiles, "Program Files")?.join("fairlock"))
}

fn known(folder: KnownFolder, what: &str) -> io::Result<PathBuf> {
    get_known_folder_path(folder)
        .ok_or_else(|| io::Error::other(format!("Windows does not say where {what} is")))
}

#[cfg(feature = "postgres")]
pub(crate) async fn connect_to_socket(_path: PathBuf) -> io::Result<tokio::net::TcpStream> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a Unix socket needs Linux or macOS"))
}
