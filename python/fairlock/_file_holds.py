"""The holds of a file's lock."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ._callers import Caller
from ._held import Held
from ._waiting import Steps

L = TypeVar("L")

# The block for which a subclass's `acquire` or `release` is running.
entering: ContextVar[list[RelayedHold]] = ContextVar("fairlock entry")
_leaving: ContextVar[list[RelayedHold]] = ContextVar("fairlock exit")


class FileHold(Held[L]):
    """What `FileLock.acquire` returns, for `with lock.acquire(timeout=5):`."""

    # What its caller remembers of the request, until that succeeds.
    _request: list[int]

    @property
    def lock(self) -> L:
        """The lock, which is also what `as` gets."""
        lock: L = self._lock
        return lock

    _given = lock

    def _refuse_block(self) -> None:
        # Another thread's release may have ended this one in place of its own.
        if not (self._lock._is_shared_by_threads() and self._lock.is_locked):
            super()._refuse_block()


class RelayedHold(FileHold[Any]):
    """For a subclass that has its own `acquire` or `release`, which blocks must call.

    When those call ours, the context tells which block's hold is meant.
    """

    def _refuse_block(self) -> None:
        """The subclass may have chosen not to lock."""

    def _end_block(self) -> Steps[None]:
        # The subclass may have got the lock by a later request than its first.
        self._is_vacated = True
        yield from self._finish_block(self._close(None), None)

    @contextmanager
    def _relaying(self, step: ContextVar[list[RelayedHold]]) -> Iterator[None]:
        step.set(meant := [self])
        try:
            yield
        finally:
            meant.clear()


def hold_to_open(lock: object, caller: Caller) -> RelayedHold | None:
    """The block's hold, for its first request. A task that it starts has no share."""
    meant = entering.get(None)
    if meant and meant[0]._lock is lock and caller.is_same_as(meant[0]._caller):
        return meant.pop()
    return None


def hold_to_close(lock: object) -> RelayedHold | None:
    """The block's hold that this `release` is for."""
    meant = _leaving.get(None)
    return meant.pop() if meant and meant[0]._lock is lock else None


class SyncRelayedHold(RelayedHold):
    __exit__ = RelayedHold._exit_by_relay

    def _relay_release(self) -> None:
        with self._relaying(_leaving):
            self._lock.release()


class AsyncRelayedHold(RelayedHold):
    async def __aexit__(self, *_: object) -> None:
        try:
            with self._relaying(_leaving):
                await self._lock.release()
        except BaseException:
            self._abandon()
            raise
