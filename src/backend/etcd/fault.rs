//! What a failed request means. Whatever is not known to be final is tried again.

use std::error::Error as _;

use tonic::{Code, Status};

use crate::driver::address::Cluster;
use crate::driver::service::{Fault, LONGEST_REPLY};
use crate::model::error::{Error, ErrorKind};

/// A [`Fault`], or one of the refusals that some caller can get round.
pub(super) enum Failure {
    /// The token has expired or is missing, and nothing was applied.
    Token,
    /// The cluster has no users, so there is nothing to log in to.
    NoUsers,
    NoSpace,
    Other(Fault),
}

impl<F: Into<Fault>> From<F> for Failure {
    fn from(fault: F) -> Self {
        Self::Other(fault.into())
    }
}

impl Failure {
    /// etcd gives one code to several errors, so its own client tells them apart by their text too.
    pub(super) fn of(status: &Status, cluster: &Cluster, prefix: &str) -> Self {
        let text = status.message();
        let says = |words: &str| text.contains(words);
        let fail = |kind, message: String| Self::from(Error::new(kind, message));
        let unknown = || Fault::Unknown(text.escape_debug().to_string()).into();
        if let Some(mut cause) = status.source() {
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            return Fault::Unknown(cause.to_string()).into();
        }
        match status.code() {
            _ if says("requested lease not found") => Fault::Expired.into(),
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
            _ if says("database space exceeded") => Self::NoSpace,
            _ if says("for learner") || says("not capable") => unknown(),
            _ if ["no leader", "not leader", "leader changed", "too many requests", "request timed out"]
                .into_iter()
                .any(says) =>
            {
                Fault::Passing(text.escape_debug().to_string()).into()
            }
            _ if says("failed to decode") => nonsense(cluster).into(),
            _ if says("message length too large") => fail(
                ErrorKind::Io,
                format!("a reply of {cluster} is past the limit of {} MiB", LONGEST_REPLY >> 20),
            ),
            Code::Unavailable
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::Aborted
            | Code::DeadlineExceeded => unknown(),
            Code::Unimplemented => fail(
                ErrorKind::Io,
                format!("{cluster} does not serve etcd's v3 API; check that the port is its client port"),
            ),
            _ => fail(ErrorKind::Io, format!("{cluster} refused a request: {}", text.escape_debug())),
        }
    }

    /// For a caller that has no way round it.
    pub(super) fn into_fault(self, cluster: &Cluster) -> Fault {
        let (kind, why) = match self {
            Self::Other(fault) => return fault,
            Self::NoUsers => return nonsense(cluster).into(),
            Self::NoSpace => {
                (ErrorKind::Io, "is out of space; compact and defragment it, then disarm its alarm")
            }
            Self::Token if cluster.user.is_some() => {
                (ErrorKind::Denied, "refuses the tokens that it issues; check its --auth-token setting")
            }
            Self::Token => {
                (ErrorKind::Denied, "needs a user; write USER@ before the hosts, and add ?password_file=FILE")
            }
        };
        Error::new(kind, format!("{cluster} {why}")).into()
    }
}

pub(super) fn nonsense(cluster: &Cluster) -> Error {
    let message = format!("{cluster} sent a reply that makes no sense; check that it is etcd 3.4 or later");
    Error::new(ErrorKind::Io, message)
}
