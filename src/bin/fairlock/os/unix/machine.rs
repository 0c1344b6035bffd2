//! Facts about this machine and this user.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, geteuid, getrlimit};
use rustix::time::{ClockId, clock_gettime};

pub const ROOT: u32 = 0;
/// For messages.
pub const URL_FILE: &str = "/etc/fairlock/url";
/// For messages.
pub const DEFAULT_DIRECTORY: &str = "/var/tmp/fairlock-UID";

pub fn user_id() -> u32 {
    geteuid().as_raw()
}

/// The default directory of the user who has become this one through sudo.
pub fn sudoers_directory() -> Option<String> {
    let sudoer = std::env::var("SUDO_UID").ok()?.parse().ok();
    sudoer.filter(|&uid| uid != user_id()).map(default_directory)
}

pub fn is_default_directory(address: &str) -> bool {
    address == default_directory(user_id())
}

pub fn may_have_url_file() -> bool {
    Path::new(URL_FILE).exists()
}

fn default_directory(user: u32) -> String {
    format!("/var/tmp/fairlock-{user}")
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A clock that other processes share, and that counts suspend, as a lease does.
pub fn time_since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The same for all processes that can reach each other's channels, and seldom for any others.
pub fn place() -> u32 {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let boot = boot.get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok());
    let network = fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
    boot.unwrap_or_default() ^ network as u32
}

pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The device and inode.
pub fn identity(path: &Path) -> io::Result<(u64, u64)> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}
