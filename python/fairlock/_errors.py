"""The exceptions. The extension module finds them by name."""


class Error(Exception):
    """Any error of fairlock. By itself, a file or the service has failed."""


class InvalidInput(Error, ValueError):
    """A name, address, label, time or count is not valid."""


class Timeout(Error, TimeoutError):
    """The lock was busy for all the time that was allowed."""

    lock_file: str | None = None
    """The path, if the lock is a `FileLock`."""


class Unreachable(Error):
    """The service did not answer in time. Whether the lock is free is unknown."""


class LockLost(Error):
    """The hold was broken, so another holder may have been at work meanwhile."""


class Revoked(Error):
    """Someone has revoked or deleted a ticket that was waiting."""


class Denied(Error):
    """The credentials, a certificate or the permissions were refused."""


class Conflict(Error):
    """The lock is in use in another way, such as with another count of slots."""


class StaleFence(Error):
    """A `FenceGate` has already admitted a higher fence."""


class Superseded(Error):
    """A newer request with `supersede=True` has taken this one's place."""


class AlreadyDone(Error):
    """The record has a hold with this `once` key that ended well."""


class NotHeld(Error, RuntimeError):
    """The calling thread or task has no hold to release."""
