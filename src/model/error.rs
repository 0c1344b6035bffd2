//! The one error type. Its kind is for programs, its text for people: the cause, then the remedy.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// A `Result` whose error is fairlock's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, or why a hold ended.
///
/// Match on [`kind`](Self::kind). The text names the cause, never contains a password, and may change
/// between releases. Where an error of the operating system or of a connection lies behind it, that is its
/// [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Message,
    /// It is only ever read, so a panic cannot leave it half changed.
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
    is_passing: bool,
}

#[derive(Clone)]
enum Message {
    Fixed(&'static str),
    Made(Arc<str>),
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, address, label, duration or slot count is not valid.
    InvalidInput,
    /// The service did not answer in time. Whether the lock is free is unknown.
    Unreachable,
    /// A `try` or a timeout ended before the ticket's turn came.
    Busy,
    /// The hold ended without a release: the lease ran out, the ticket was removed, or `max_hold` passed.
    Lost,
    /// A waiting ticket was revoked or deleted.
    Revoked,
    /// The credentials, a certificate or the permissions were refused.
    Denied,
    /// The lock is in use in a way that this request cannot join, such as with another slot count.
    Conflict,
    /// A [`FenceGate`](crate::FenceGate) has already admitted a higher fence.
    Stale,
    /// The client was closed, or the handle was inherited across `fork`.
    Closed,
    /// A file or the service failed, or holds data that makes no sense.
    Io,
    /// A newer request, or one with a higher rank, took this one's place. See [`supersede`](crate::Acquire::supersede).
    Superseded,
    /// A hold with this key has ended well. See [`once`](crate::Acquire::once).
    AlreadyDone,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: Message::Made(message.into().into()), source: None, is_passing: false }
    }

    /// It allocates nothing, which matters for those that end every ticket.
    pub(crate) fn fixed(kind: ErrorKind, message: &'static str) -> Self {
        Self { kind, message: Message::Fixed(message), source: None, is_passing: false }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(Box::new(source)))), ..self }
    }

    /// Marks a failure to open a session as worth waiting out: a server is there, but full or electing.
    pub(crate) fn passing(self) -> Self {
        Self { is_passing: true, ..self }
    }

    pub(crate) fn is_passing(&self) -> bool {
        self.is_passing
    }

    /// What went wrong, in a form to match on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.message {
            Message::Fixed(text) => text,
            Message::Made(text) => text,
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}
