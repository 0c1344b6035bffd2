//! What Linux and macOS do alike.

mod descriptor;
mod files;
mod folder;
mod process;

pub(crate) use self::descriptor::Descriptor;
pub(crate) use self::files::*;
pub(crate) use self::folder::*;
pub(crate) use self::process::*;
