"""The holds of a file's lock."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeVar

from ._callers import Caller
from ._held import Held

L = TypeVar("L")


class FileHold(Held[L]):
    """What `FileLock.acquire` returns, for `with lock.acquire(timeout=5):`."""

    @property
    def lock(self) -> L:
        """The lock, which is also what `as` gets."""
        lock: L = self._lock
        return lock

    _given = lock


class RelayedHold(FileHold[Any]):
    """For a subclass that has its own `acquire` or `release`, which blocks must call.

    Those know only their caller, so the hold is passed to whoever calls them.
    """

    def __enter__(self) -> Any:
        # The subclass may have chosen not to lock.
        return super().__enter__() if self._depth else self._lock

    def _take_over(self) -> None:
        """After the lock's `acquire`."""
        if taken := self._lock._own(Caller()):
            self._join(self._keys, taken)
            taken._abandon()

    def _hand_over(self) -> None:
        """Before the lock's `release`."""
        heir = self._lock._new_hold()
        heir._join(heir._keys, self)
        self._abandon()
        self._frame = None


class SyncRelayedHold(RelayedHold):
    def __exit__(self, *_: object) -> None:
        self._hand_over()
        self._lock.release()


class AsyncRelayedHold(RelayedHold):
    def __aexit__(self, *_: object) -> Coroutine[Any, Any, None]:
        self._hand_over()
        release: Coroutine[Any, Any, None] = self._lock.release()
        return release
