"""The exceptions. The extension module finds them, and the functions here, by name."""

import os
import sys


class Error(Exception):
    """Any error of fairlock. By itself, a file or the service has failed."""


class InvalidInput(Error, ValueError):
    """A name, address, label, time or count is not valid."""


class Timeout(Error, TimeoutError):
    """The lock was busy for all the time that was allowed."""

    lock_file: str | None
    """The path, if the lock is a `FileLock`."""

    def __init__(self, lock_file: str | None = None) -> None:
        super().__init__(f"the lock on {lock_file!r} is busy")
        self.lock_file = lock_file

    def __reduce__(self) -> tuple[object, ...]:
        return busy, (str(self),), self.__dict__


class Deadlock(Error, RuntimeError):
    """The wait could never end: the lock is held by something that waits for it."""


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
    """A newer request, or one of a higher rank, has taken this one's place."""


class AlreadyDone(Error):
    """A hold with this `once` key has ended well, and the key is not forgotten."""


class NotHeld(Error, RuntimeError):
    """The caller has no hold to release, or which one it means cannot be known."""


def busy(message: str) -> Timeout:
    """The `Timeout` with this message."""
    error = Timeout()
    error.args = (message,)
    return error


def system_error(code: int, path: str) -> OSError:
    """The same as `file_error`, for a code as the system gives it."""
    if sys.platform == "win32":
        code = OSError(0, "", None, code).errno or code
    return file_error(code, path)


def file_error(code: int, path: str, cause: str | None = None) -> OSError:
    """The `OSError` for this code, such as a `PermissionError`, and ours too."""
    kind = type(OSError(code, ""))
    if kind not in _also_ours:
        ours = Denied if kind is PermissionError else Error
        _also_ours[kind] = type(kind.__name__, (ours, kind), {"__reduce__": _pickled})
    return _also_ours[kind](code, cause or os.strerror(code), path)


def _pickled(error: OSError) -> tuple[object, ...]:
    return file_error, (error.errno, error.filename, error.strerror)


_also_ours: dict[type[OSError], type[OSError]] = {}
