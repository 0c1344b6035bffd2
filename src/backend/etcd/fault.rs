//! What a failed request means. Whatever is not known to be final is tried again.

use std::error::Error as _;

use tonic::{Code, Status};

use crate::driver::address::Cluster;
use crate::model::error::{Error, ErrorKind};

pub(super) enum Fault {
    /// The member or the way to it is in trouble. A write may have been applied, or may be yet.
    Unsure(String),
    /// The token has expired or is missing, and nothing was applied.
    Token,
    /// The lease that the request names has expired.
    NoLease,
    /// The cluster has no users, so there is nothing to log in to.
    NoUsers,
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Fault {
    /// etcd gives one code to several errors, so its own client tells them apart by their text too.
    pub(super) fn of(status: &Status, cluster: &Cluster, prefix: &str) -> Self {
        let text = status.message();
        let says = |words: &str| text.contains(words);
        let fail = |kind, message: String| Self::Final(Error::new(kind, message));
        if let Some(mut cause) = status.source() {
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            return Self::Unsure(cause.to_string());
        }
        match status.code() {
            _ if says("requested lease not found") => Self::NoLease,
            _ if says("authentication is not enabled") => Self::NoUsers,
            _ if says("invalid auth token") || says("auth store is old") || says("user name is empty") => {
                Self::Token
            }
            _ if says("authentication failed") => fail(
                ErrorKind::Denied,
                format!("{cluster} refused the user name or the password; check both"),
            ),
            Code::PermissionDenied | Code::Unauthenticated => fail(
                ErrorKind::Denied,
                format!(
                    "{cluster} denied permission; the user needs a role that may read and write the prefix \
                     {prefix:?}"
                ),
            ),
            _ if says("database space exceeded") => fail(
                ErrorKind::Io,
                format!("{cluster} is out of space; compact and defragment it, then disarm its alarm"),
            ),
            _ if says("too many requests") || says("not leader") => Self::Unsure(text.into()),
            _ if says("failed to decode") => Self::Final(nonsense(cluster)),
            Code::Unavailable
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::Aborted
            | Code::DeadlineExceeded => Self::Unsure(text.escape_debug().to_string()),
            Code::Unimplemented => fail(
                ErrorKind::Io,
                format!("{cluster} does not serve etcd's v3 API; check that the port is its client port"),
            ),
            _ => fail(ErrorKind::Io, format!("{cluster} refused a request: {}", text.escape_debug())),
        }
    }
}

pub(super) fn nonsense(cluster: &Cluster) -> Error {
    let message = format!("{cluster} sent a reply that makes no sense; check that it is etcd 3.4 or later");
    Error::new(ErrorKind::Io, message)
}
