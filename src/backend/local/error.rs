//! What the system's errors mean to someone who wanted a lock.

use std::io;
use std::path::Path;

use crate::model::error::{Error, ErrorKind};
use crate::runtime::os::{self, Limit};

const NO_DIRECTORY: &str = "the address must be a directory, or a path where one can be made";

/// An error whose text follows the path of the file that it is about.
pub(super) fn damage(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

pub(super) fn explain(path: &Path, error: &io::Error) -> Error {
    use io::ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, NotADirectory, PermissionDenied, QuotaExceeded,
        ReadOnlyFilesystem, StorageFull,
    };
    let (kind, remedy) = match (error.kind(), os::limit_behind(error)) {
        (PermissionDenied | ReadOnlyFilesystem, _) => {
            (ErrorKind::Denied, "use a directory that this user can write")
        }
        (InvalidInput, _) if error.raw_os_error().is_none() => (ErrorKind::InvalidInput, NO_DIRECTORY),
        (AlreadyExists | InvalidFilename | NotADirectory, _) => (ErrorKind::InvalidInput, NO_DIRECTORY),
        (StorageFull | QuotaExceeded, _) => {
            (ErrorKind::Io, "free some space, or use a directory on another disk")
        }
        (_, Some(Limit::FileSize)) => (ErrorKind::Io, "raise the limit on file size (ulimit -f)"),
        (_, Some(Limit::OpenFiles)) => {
            (ErrorKind::Io, "each lock name in use takes a descriptor, so raise the limit (ulimit -n)")
        }
        _ => (ErrorKind::Io, "check the disk, or use another directory"),
    };
    match error.get_ref() {
        Some(what) => Error::new(kind, format!("{path:?} {what}")),
        None => Error::new(kind, format!("cannot use {path:?} for locks: {error}; {remedy}")),
    }
}
