"""Which thread or task has which hold of a lock object.

The queue knows only tickets. This is what lets `with` and `release()` find theirs.
"""

from __future__ import annotations

import asyncio
import atexit
import itertools
import os
import sys
import threading
from abc import ABC, abstractmethod
from types import FrameType
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

from ._errors import InvalidInput, NotHeld
from ._native import Call, finish_at_exit, leak
from ._waiting import wait, wait_async

Given = TypeVar("Given")
H = TypeVar("H", bound="Held[Any]")

# A hold that nobody refers to must not end by itself, under the code that it guards.
_alive: set[Held[Any]] = set()
_numbers = itertools.count()


def _caller() -> object:
    in_loop = asyncio._get_running_loop() is not None
    return (in_loop and asyncio.current_task()) or threading.current_thread()


class Held(ABC, Generic[Given]):
    """One acquisition. As a context manager, it is released on leaving."""

    def __init__(self, lock: Acquirable[Any, Any], guard: Any) -> None:
        self._lock, self._guard, self._number = lock, guard, next(_numbers)
        self._owner, self._thread = _caller(), threading.current_thread()
        self._pid, self._earlier_error = os.getpid(), sys.exc_info()[1]
        # The numbers of the acquisitions that share the guard by re-entry.
        self._entries = {self._number}

    @abstractmethod
    def __enter__(self) -> Given: ...

    @abstractmethod
    def _let_go(self, error: BaseException | None) -> Call[object] | None:
        """Begin the release, after work that ended with `error`."""

    def _check(self) -> None:
        """Raise if the hold is broken."""

    def _settle(self, failure: Exception, error: BaseException | None) -> None:
        """Deal with a release that has failed."""
        raise failure

    def _release_at_exit(self) -> None:
        """Arrange what the end of the process does not do by itself."""

    def _is_spent(self) -> bool:
        return self._number not in self._entries

    def _leave(self, error: BaseException | None) -> Call[object] | None:
        if self._is_spent():
            return None
        self._entries.discard(self._number)
        self._lock._holds.pop(self, None)
        _alive.discard(self)
        if not self._entries:
            return self._let_go(error)
        self._check()
        return None

    def _error_in_flight(self) -> BaseException | None:
        """So that a release in `finally` does not say that the work was done."""
        error = sys.exc_info()[1]
        return None if error is self._earlier_error else error

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        try:
            if call := self._leave(error):
                wait(call)
        except Exception as failure:  # noqa: BLE001
            self._settle(failure, error)

    async def __aenter__(self) -> Given:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, _: object
    ) -> None:
        try:
            # A coroutine that is being closed may not wait. Dropping the call releases.
            if (call := self._leave(error)) and not isinstance(error, GeneratorExit):
                await wait_async(call)
        except Exception as failure:  # noqa: BLE001
            self._settle(failure, error)

    def release(self) -> None:
        """Release this hold, from any thread. Doing it again does nothing."""
        self.__exit__(None, self._error_in_flight(), None)

    async def release_async(self) -> None:
        """The same as `release`. If it is cancelled, the release still goes on."""
        await self.__aexit__(None, self._error_in_flight(), None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a hold stays in its process; pass on the lock or the fence")


class Acquirable(ABC, Generic[H, Given]):
    """A lock object. Threads and tasks may share it, and it can be pickled."""

    _is_reentrant: ClassVar[bool] = False

    def __init__(self) -> None:
        self._holds: dict[H, None] = {}
        self._blocks: dict[H, FrameType] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_holds": {}, "_blocks": {}}

    @abstractmethod
    def _request(self, timeout: float | None, blocking: bool | None) -> Call[Any]: ...

    @abstractmethod
    def _wrap(self, guard: Any) -> H: ...

    def _own(self) -> H | None:
        """The caller's latest hold. A forked child has none of its parent's."""
        hold: H
        for hold in reversed(list(self._holds)):
            if hold._owner is _caller() and hold._pid == os.getpid():
                return hold
        return None

    def _reenter(self) -> H | None:
        if not self._is_reentrant or not (outer := self._own()):
            return None
        outer._check()
        inner: H = self._keep(outer._guard)
        inner._entries = outer._entries
        inner._entries.add(inner._number)
        return inner

    def _keep(self, guard: object) -> H:
        hold = self._wrap(guard)
        self._holds[hold] = None
        _alive.add(hold)
        return hold

    def _releasable(self) -> H | None:
        """Before Python 3.12, `asyncio.wait_for` acquires in a task of its own."""
        if hold := self._own():
            return hold
        left = [
            hold
            for hold in list(self._holds)
            if isinstance(hold._owner, asyncio.Task) and hold._owner.done()
        ]
        is_ours = len(left) == 1 and left[0]._thread is threading.current_thread()
        return left[0] if is_ours and left[0]._pid == os.getpid() else None

    def _held(self) -> H:
        if hold := self._releasable():
            return hold
        raise NotHeld(
            f"this thread or task does not hold {self!r}; "
            "to release from another, call release() on what acquire() returned"
        )

    def _end_block(self, frame: FrameType) -> H:
        """A `with` ends in the frame where it began, on whatever thread or task.

        An `ExitStack` does not, and is known by its thread or task.
        """
        blocks = list(self._blocks.items())
        found = (
            [hold for hold, began_in in blocks if began_in is frame]
            or [hold for hold, _ in blocks if hold._owner is _caller()]
            or [hold for hold, _ in blocks if len(blocks) == 1]
        )
        if not found:
            raise NotHeld(
                f"a block of {self!r} ends in another thread or task than it began in; "
                "enter `lock.acquire()` in place of the lock for that"
            )
        hold = found[-1]
        del self._blocks[hold]
        # The block may have released the lock, and taken it again.
        again = self._own() if hold._is_spent() else None
        if again and again._number > hold._number and again not in self._blocks:
            return again
        return hold

    def acquire(
        self, timeout: float | None = None, *, blocking: bool | None = None
    ) -> H:
        """Wait for the lock, and return the hold.

        `timeout` is in seconds: None for the lock's own, and -1 for no limit. When
        it passes, or at once with `blocking=False`, a busy lock raises `Timeout`.
        """
        return self._reenter() or self._keep(wait(self._request(timeout, blocking)))

    async def acquire_async(
        self, timeout: float | None = None, *, blocking: bool | None = None
    ) -> H:
        """The same as `acquire`. Cancelling it leaves no ticket."""
        return self._reenter() or self._keep(
            await wait_async(self._request(timeout, blocking))
        )

    def release(self) -> None:
        """Release the latest hold of this thread or task, or raise `NotHeld`."""
        self._held().release()

    async def release_async(self) -> None:
        """The same as `release`."""
        await self._held().release_async()

    def _begin_block(self, hold: H, frame: FrameType) -> Given:
        self._blocks[hold] = frame
        given: Given = hold.__enter__()
        return given

    def __enter__(self) -> Given:
        return self._begin_block(self.acquire(), sys._getframe(1))

    async def __aenter__(self) -> Given:
        frame = sys._getframe(1)
        return self._begin_block(await self.acquire_async(), frame)

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._end_block(sys._getframe(1)).__exit__(kind, error, None)

    async def __aexit__(
        self, kind: object, error: BaseException | None, _: object
    ) -> None:
        await self._end_block(sys._getframe(1)).__aexit__(kind, error, None)


def limit(timeout: float | None, own: float | None, blocking: bool) -> float | None:
    """The seconds that a request may take, or None for no limit."""
    if isinstance(timeout, bool):
        raise InvalidInput(f"the timeout is {timeout}; write blocking={timeout}")
    if not blocking:
        if timeout not in (None, -1, 0):
            raise InvalidInput("a timeout cannot go with blocking=False")
        return 0
    timeout = own if timeout is None else timeout
    return None if timeout == -1 else timeout


@atexit.register
def _release_at_exit() -> None:
    """A daemon thread may be at work to the last, so its holds end with the process."""
    finish_at_exit()
    for hold in list(_alive):
        is_done = hold._thread is threading.main_thread() or not hold._thread.is_alive()
        if is_done and hold._pid == os.getpid():
            hold._release_at_exit()
        else:
            leak(hold)
