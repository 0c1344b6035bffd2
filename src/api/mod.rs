//! What users see. The top of the crate exports it.

pub mod blocking;
pub(crate) mod builder;
pub(crate) mod client;
mod evicting;
pub(crate) mod fence;
pub(crate) mod file_lock;
pub(crate) mod info;
pub(crate) mod locks;
#[cfg(feature = "postgres")]
pub mod postgres;
mod records;
mod shared;
pub mod testing;
