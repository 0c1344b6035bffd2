//! What macOS and Windows do in their own way, with real processes. `scripts/ports.sh` runs these under Wine, and on Linux
//! with the feature `portable`.

mod command;
mod files;
mod job;
mod rig;
#[cfg(unix)]
mod signals;
mod store;
mod supervision;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(windows)]
mod windows;
#[cfg(target_os = "linux")]
mod with_linux;
