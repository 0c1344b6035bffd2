"""`with lock:`, whose end frees the hold that its beginning took, and no other.

Python tells `__exit__` nothing of the `__enter__` that it goes with. But `with` and
`ExitStack` look up `__exit__` just before they call `__enter__`, in the same frame. So
each look-up gives a new function, and the entry that follows ties its hold to that.
The block may then end on any thread or task, and in any order.
"""

from __future__ import annotations

import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ._callers import Caller
from ._errors import InvalidInput, NotHeld
from ._held import Held, holds_of
from ._native import end_block
from ._waiting import Steps, run, run_async

Given = TypeVar("Given")
H = TypeVar("H", bound=Held[Any])


class Block:
    """One look-up of `__exit__` or `__aexit__`, on a lock or its class."""

    __slots__ = ("__weakref__", "frame", "hold", "method", "source")

    def __init__(self, method: str, source: object, frame: FrameType) -> None:
        self.method = method
        self.source = source
        self.frame: FrameType | None = frame
        self.hold: Held[Any] | None = None


class _Latest(threading.local):
    # Weak, since a look-up whose result is dropped ends nothing.
    block: weakref.ref[Block] | None = None


_latest = _Latest()


class _BlockEnd:
    def __set_name__(self, owner: type, name: str) -> None:
        self._method = name

    def __get__(self, lock: object, owner: type | None = None) -> partial[Any]:
        source = owner if lock is None else lock
        block = Block(self._method, source, sys._getframe(1))
        _latest.block = weakref.ref(block)
        # Both are native, so no signal's handler runs before the hold is closed.
        if lock is None:
            return partial(end_block, block)
        return partial(end_block, block, lock)


class Enterable(ABC, Generic[H, Given]):
    """A context manager that threads and tasks may share, and that can be pickled."""

    _is_reentrant: ClassVar[bool] = False

    def __init__(self) -> None:
        # The blocks that were begun by a call of `__enter__`, as a wrapper makes.
        self._untied: dict[Held[Any], None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_untied": {}}

    @abstractmethod
    def _new_hold(self) -> H:
        """One that is not open yet, for whoever is calling."""

    @abstractmethod
    def _take_for_block(self, hold: H, is_blocking: bool) -> Steps[None]:
        """Open the hold."""

    def _enter(self, hold: H) -> None:
        run(self._take_for_block(hold, is_blocking=True))

    async def _enter_async(self, hold: H) -> None:
        await run_async(self._take_for_block(hold, is_blocking=False))

    def __enter__(self) -> Given:
        hold = self._new_hold()
        is_tied = self._tie(hold, sys._getframe(1))
        # Python runs a signal's handler only as a function begins, after a call and in
        # a loop. So it runs inside this `try`, or else inside the caller's block.
        try:
            self._enter(hold)
            return self._begin(hold, is_tied)
        except BaseException:
            hold._abandon()
            self._forget(hold)
            raise

    def __aenter__(self) -> Coroutine[Any, Any, Given]:
        hold = self._new_hold()
        return self._aenter(hold, self._tie(hold, sys._getframe(1)))

    async def _aenter(self, hold: H, is_tied: bool) -> Given:
        try:
            await self._enter_async(hold)
            return self._begin(hold, is_tied)
        except BaseException:
            hold._abandon()
            self._forget(hold)
            raise

    if TYPE_CHECKING:

        def __exit__(self, kind: object, error: object, trace: object, /) -> None: ...

        async def __aexit__(
            self, kind: object, error: object, trace: object, /
        ) -> None: ...
    else:
        __exit__ = _BlockEnd()
        __aexit__ = _BlockEnd()

    def _tie(self, hold: H, frame: FrameType) -> bool:
        block = _latest.block() if _latest.block else None
        _latest.block = None
        if not block or block.frame is not frame:
            return False
        if block.source is not self and block.source is not type(self):
            return False
        block.frame = None
        block.hold = hold
        hold._frame = frame
        return True

    def _begin(self, hold: H, is_tied: bool) -> Given:
        if not is_tied:
            if not self._is_reentrant and self._untied_of(hold._caller):
                raise InvalidInput(
                    f"__enter__ of {self!r} was called twice, so __exit__ could not "
                    "tell which hold to free; keep what acquire() returns instead"
                )
            self._untied[hold] = None
        given: Given = hold.__enter__()
        return given

    def _forget(self, hold: H) -> None:
        self._untied.pop(hold, None)
        hold._frame = None

    def _untied_of(self, caller: Caller) -> Held[Any] | None:
        newest_first: list[Held[Any]] = list(self._untied)[::-1]
        for hold in newest_first:
            if caller.is_same_as(hold._caller):
                return hold
        return None

    def _untied_block(self) -> Held[Any]:
        """The hold that an `__exit__` means, if no entry was tied to it."""
        caller = Caller()
        hold = self._untied_of(caller) or self._acquired_by(caller)
        # Each exit has its entry, so the only one must be meant, whoever made it.
        if not hold and len(blocks := list(self._untied)) == 1:
            hold = blocks[0]
        if not hold:
            raise NotHeld(
                f"__exit__ of {self!r} was called by a thread or task that has not "
                "entered it; keep what acquire() returns, and release that"
            )
        self._untied.pop(hold, None)
        return hold

    def _acquired_by(self, caller: Caller) -> Held[Any] | None:
        """For `lock.acquire()` and then `stack.push(lock)`."""
        bare = (hold for hold in holds_of(self, caller) if not hold._is_block)
        return next(bare, None)
