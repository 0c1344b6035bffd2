//! Facts about this machine and this user.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use known_folders::{KnownFolder, get_known_folder_path};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;

pub const ROOT: u32 = 0;
/// For messages.
pub const URL_FILE: &str = r"%ProgramFiles%\fairlock\url";
/// For messages.
pub const DEFAULT_DIRECTORY: &str = r"%USERPROFILE%\.fairlock";

/// Users have no numbers. Only nested runs would go by one.
pub fn user_id() -> u32 {
    ROOT
}

pub fn sudoers_directory() -> Option<String> {
    None
}

pub fn is_default_directory(address: &str) -> bool {
    get_known_folder_path(KnownFolder::Profile)
        .is_some_and(|profile| profile.join(".fairlock") == Path::new(address))
}

pub fn may_have_url_file() -> bool {
    true
}

pub fn host_name() -> String {
    whoami::hostname().unwrap_or_default()
}

/// A clock that other processes share, and that counts suspend, as a lease does.
pub fn time_since_boot() -> Duration {
    // SAFETY: the call takes no pointer.
    Duration::from_millis(unsafe { GetTickCount64() })
}

/// Only keepers would go by it.
pub fn place() -> u32 {
    0
}

pub fn descriptor_limit() -> u64 {
    u64::MAX
}

/// The volume, and the file's number on it.
pub fn identity(path: &Path) -> io::Result<(u64, u64)> {
    let file = winapi_util::file::information(File::open(path)?)?;
    Ok((file.volume_serial_number(), file.file_index()))
}
