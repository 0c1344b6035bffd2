//! A client's nodes: their paths, and the errors about them.

use std::sync::atomic::AtomicBool;

use super::options::{Acl, Dialect};
use super::wire::Code;
use crate::driver::service::LONGEST_REPLY;
use crate::model::error::{Error, ErrorKind};
use crate::model::name::Name;

pub(super) const NOT_ZOOKEEPER: &str =
    "fairlock needs ZooKeeper 3.6 or later, and does not work on ClickHouse Keeper";

/// Where a client's nodes go, and what they look like.
pub(super) struct Site {
    pub(super) address: String,
    pub(super) root: String,
    pub(super) dialect: Dialect,
    pub(super) acl: Acl,
    /// Whether the user has been told of a client that cannot see our tickets.
    pub(super) warned: AtomicBool,
}

impl Site {
    pub(super) fn lock_path(&self, name: &Name) -> String {
        format!("{}/{name}", self.root)
    }

    pub(super) fn child_path(&self, name: &Name, child: &str) -> String {
        format!("{}/{name}/{child}", self.root)
    }

    /// The error for a request to `verb` the node at `path` that the server turned down.
    pub(super) fn refused(&self, verb: &str, path: &str, code: Code) -> Error {
        let (kind, why) = match code {
            Code::NO_AUTH => {
                (ErrorKind::Denied, "an ACL forbids it; check the user, the password and the ACLs".into())
            }
            Code::INVALID_ACL => (
                ErrorKind::Denied,
                "the server knows no identity of ours to put in the ACL; check that it takes this login"
                    .into(),
            ),
            Code::EPHEMERAL_PARENT => {
                (ErrorKind::Io, "a node above it is ephemeral; use another name or root".into())
            }
            Code::QUOTA_EXCEEDED => (ErrorKind::Io, "a quota is used up; raise it on the server".into()),
            Code::LOCAL_SESSION => (
                ErrorKind::Io,
                "the server gives local sessions, which can own no ticket; set localSessionsUpgradingEnabled=true"
                    .into(),
            ),
            Code::UNIMPLEMENTED => (ErrorKind::Io, format!("the server lacks that request; {NOT_ZOOKEEPER}")),
            Code::TOO_LONG => (ErrorKind::Io, format!("the reply is past the limit of {} MiB", LONGEST_REPLY >> 20)),
            Code(other) => (ErrorKind::Io, format!("ZooKeeper's error {other}; see the server's log")),
        };
        Error::new(kind, format!("cannot {verb} {path:?} on {}: {why}", self.address))
    }
}
