//! What users see. The top of the crate exports it.

pub mod blocking;
pub(crate) mod builder;
pub(crate) mod client;
pub(crate) mod fence;
pub(crate) mod info;
pub(crate) mod locks;
pub mod testing;
