"""The locks that are the kernel's, on a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Denied, Error, Timeout
from ._owning import Acquirable, Held, limit
from ._waiting import wait, wait_async


class FileHold(Held["FileLock"]):
    """What `FileLock.acquire` returns, for `with lock.acquire(timeout=5):`."""

    _lock: FileLock
    _guard: _native.Unlock

    def __enter__(self) -> FileLock:
        return self._lock

    def _let_go(self, error: BaseException | None) -> None:
        self._guard.unlock()


class FileLock(Acquirable[FileHold, "FileLock"]):
    """flock(2) on a file, in order of arrival, in place of `filelock.FileLock`.

    It excludes every program that locks the file. Its holder, a thread or a task, can
    take it again. The file and its directory are made if they are missing.

    Args:
        lock_file: The file's path.
        timeout: Seconds to wait before raising `Timeout`. Below zero is no limit.
        blocking: With False, a busy lock raises `Timeout` at once.
    """

    _is_reentrant = True

    def __init__(
        self,
        lock_file: str | os.PathLike[str],
        timeout: float = -1,
        *,
        blocking: bool = True,
    ) -> None:
        super().__init__()
        self.timeout, self.blocking = timeout, blocking
        self._given = os.fspath(lock_file)
        self._path = os.path.join(os.getcwd(), self._given)
        self._file: _native.FileLock | None = None

    @property
    def lock_file(self) -> str:
        """The path, as it was given."""
        return self._given

    @property
    def lock_counter(self) -> int:
        """How many times this thread or task has the lock."""
        return len(hold._entries) if (hold := self._own()) else 0

    @property
    def is_locked(self) -> bool:
        """Whether this thread or task has the lock."""
        return self.lock_counter > 0

    def acquire(
        self,
        timeout: float | None = None,
        poll_interval: float | None = None,
        *,
        blocking: bool | None = None,
    ) -> FileHold:
        """Wait for the lock, or raise `Timeout`. Nothing polls, at any interval."""
        try:
            return super().acquire(timeout, blocking=blocking)
        except Timeout as busy:
            busy.lock_file = self._given
            raise

    def release(self, force: bool = False) -> None:
        """Undo one acquire of this thread or task, or with `force` all of them."""
        if hold := self._releasable():
            hold.release()
        while force and (hold := self._own()):
            hold.release()

    async def acquire_async(
        self, timeout: float | None = None, *, blocking: bool | None = None
    ) -> FileHold:
        """The same as `acquire`. Cancelling it leaves the queue."""
        try:
            return await super().acquire_async(timeout, blocking=blocking)
        except Timeout as busy:
            busy.lock_file = self._given
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_file": None}

    def __repr__(self) -> str:
        return f"<FileLock {self._given!r}>"

    def _request(
        self, timeout: float | None, blocking: bool | None
    ) -> _native.Call[_native.Unlock]:
        if not os.path.isdir(directory := os.path.dirname(self._path)):
            try:
                os.makedirs(directory, exist_ok=True)
            except OSError as cause:
                kind = Denied if isinstance(cause, PermissionError) else Error
                raise kind(f"cannot make the lock file's directory: {cause}") from cause
        self._file = self._file or _native.FileLock(self._path)
        waits = self.blocking if blocking is None else blocking
        seconds = limit(timeout, self.timeout, True)
        seconds = seconds if waits else 0
        return self._file.acquire(None if seconds and seconds < 0 else seconds)

    def _wrap(self, guard: _native.Unlock) -> FileHold:
        return FileHold(self, guard)


class FenceGate:
    """Refuses the writes of a holder that has lost its lock without knowing it yet.

    The file keeps the highest fence admitted so far. It is that of `fairlock fence`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = str(Path(path).absolute())

    def admit(self, fence: int) -> Admission:
        """For `with` or `async with`: raises `StaleFence`, or admits nobody else."""
        return Admission(self._path, fence)

    def mark(self) -> int | None:
        """The highest fence admitted so far."""
        return wait(_native.mark(self._path))


class Admission:
    """A block in which the resource may be written."""

    def __init__(self, path: str, fence: int) -> None:
        self._path, self._fence = path, fence

    def __enter__(self) -> None:
        self._guard = wait(_native.admit(self._path, self._fence))

    async def __aenter__(self) -> None:
        self._guard = await wait_async(_native.admit(self._path, self._fence))

    def __exit__(self, *_: object) -> None:
        self._guard.unlock()

    async def __aexit__(self, *_: object) -> None:
        self._guard.unlock()
