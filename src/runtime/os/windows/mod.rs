//! The calls to Windows.

mod files;
mod folder;
mod process;

pub(crate) use self::files::*;
pub(crate) use self::folder::*;
pub(crate) use self::process::*;
