//! What the system's errors mean to someone who wanted a lock.

use std::io;
use std::path::Path;

use crate::model::error::{Error, ErrorKind};

/// An error whose text follows the path of the file that it is about.
pub(super) fn damage(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

pub(super) fn explain(path: &Path, error: &io::Error) -> Error {
    use io::ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, NotADirectory, PermissionDenied, QuotaExceeded,
        ReadOnlyFilesystem, StorageFull,
    };
    let (kind, remedy) = match (error.kind(), error.raw_os_error()) {
        (PermissionDenied | ReadOnlyFilesystem, _) => {
            (ErrorKind::Denied, "use a directory that this user can write")
        }
        (InvalidInput, None) | (AlreadyExists | InvalidFilename | NotADirectory, _) => {
            (ErrorKind::InvalidInput, "the address must be a directory, or a path where one can be made")
        }
        (StorageFull | QuotaExceeded, _) => {
            (ErrorKind::Io, "free some space, or use a directory on another disk")
        }
        (_, Some(libc::EFBIG)) => (ErrorKind::Io, "raise the limit on file size (ulimit -f)"),
        (_, Some(libc::EMFILE | libc::ENFILE)) => {
            (ErrorKind::Io, "each lock name in use takes a descriptor, so raise the limit (ulimit -n)")
        }
        _ => (ErrorKind::Io, "check the disk, or use another directory"),
    };
    match error.get_ref() {
        Some(what) => Error::new(kind, format!("{path:?} {what}")),
        None => Error::new(kind, format!("cannot use {path:?} for locks: {error}; {remedy}")),
    }
}
