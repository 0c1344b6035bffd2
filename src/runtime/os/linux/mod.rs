//! The calls that only Linux has, or that have been checked only there.

mod file_lock;
mod files;
mod kernel_wait;
mod mounts;
mod network;
pub(crate) mod pipe;
pub(crate) mod pipe_bell;
mod private_mount;
mod process;
mod procfs;
pub(crate) mod ranges;

/// What the other systems have too.
pub(super) mod neutral {
    pub(crate) use super::file_lock::{Lockable, has_room, lockable, try_take};
    pub(crate) use super::files::*;
    pub(crate) use super::kernel_wait::wait_for_lock;
    pub(crate) use super::network::unsafe_file_system;
    pub(crate) use super::private_mount::is_private as is_private_mount;
    pub(crate) use super::process::*;
    pub(crate) use super::procfs::{held, is_under_shared_lock, path_of, reopen};
}
