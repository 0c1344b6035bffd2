"""`with lock:`, whose end frees the hold that its beginning took, and no other.

Python tells `__exit__` nothing of the `__enter__` that it goes with. But `with` and
`ExitStack` look up `__exit__` just before they call `__enter__`, in the same frame. So
each look-up gives a new function, and the entry that follows ties its hold to that.
The block may then end on any thread or task, and in any order.
"""

from __future__ import annotations

import sys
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
        # So that no other frame gets its id.
        self.frame: FrameType | None = frame
        self.hold: Held[Any] | None = None


# Each frame's latest look-up, by the frame's id. A signal's handler has frames of its
# own, so its blocks disturb no other. A look-up whose result is dropped ends nothing.
_looked_up: dict[int, weakref.ref[Block]] = {}


class _BlockEnd:
    def __set_name__(self, owner: type, name: str) -> None:
        self._method = name

    def __get__(self, lock: object, owner: type | None = None) -> partial[Any]:
        source = owner if lock is None else lock
        frame = sys._getframe(1)
        block = Block(self._method, source, frame)
        # Native, since Python drops a signal's exception that a callback raises.
        forget = partial(_looked_up.pop, id(frame))
        _looked_up[id(frame)] = weakref.ref(block, forget)
        # Both are native, so no signal's handler runs before the hold is closed.
        if lock is None:
            return partial(end_block, block)
        return partial(end_block, block, lock)


class Enterable(ABC, Generic[H, Given]):
    """A context manager that threads and tasks may share, and that can be pickled."""

    _is_reentrant: ClassVar[bool] = False

    def __init__(self) -> None:
        # The blocks that were begun by a call of `__enter__`, as a wrapper makes, and
        # the frames that called.
        self._untied: dict[Held[Any], FrameType] = {}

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
        frame = sys._getframe(1)
        self._tie(hold, frame)
        # Python runs a signal's handler only as a function begins, after a call and in
        # a loop. So it runs inside this `try`, or else inside the caller's block.
        try:
            self._enter(hold)
            return self._begin(hold, frame)
        except BaseException:
            hold._abandon()
            self._forget(hold)
            raise

    def __aenter__(self) -> Coroutine[Any, Any, Given]:
        hold = self._new_hold()
        frame = sys._getframe(1)
        self._tie(hold, frame)
        return self._aenter(hold, frame)

    async def _aenter(self, hold: H, frame: FrameType) -> Given:
        try:
            await self._enter_async(hold)
            return self._begin(hold, frame)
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

    def _tie(self, hold: H, frame: FrameType) -> None:
        latest = _looked_up.pop(id(frame), None)
        block = latest() if latest else None
        if not block:
            return
        if block.source is not self and block.source is not type(self):
            return
        for earlier, its_frame in self._untied.copy().items():
            # The look-up may be meant to end that one.
            if its_frame is frame and earlier._depth:
                return
        block.frame = None
        block.hold = hold
        hold._frame = frame

    def _begin(self, hold: H, frame: FrameType) -> Given:
        if not hold._frame:
            self._begin_untied(hold, frame)
        given: Given = hold.__enter__()
        return given

    def _begin_untied(self, hold: H, frame: FrameType) -> None:
        for earlier in list(self._untied):
            # A subclass's `__exit__` may call `release`, and never ours.
            if earlier._is_vacated:
                self._untied.pop(earlier, None)
        outer = self._untied_of(hold._caller)
        if outer and outer._depth and not self._is_reentrant:
            raise InvalidInput(
                f"__enter__ of {self!r} was called twice, so __exit__ could not "
                "tell which hold to free; keep what acquire() returns instead"
            )
        self._untied[hold] = frame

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
        hold = hold or self._for_a_strangers_exit(caller)
        self._untied.pop(hold, None)
        return hold

    def _for_a_strangers_exit(self, caller: Caller) -> Held[Any]:
        raise NotHeld(
            f"__exit__ of {self!r} was called by a thread or task that has not "
            "entered it; keep what acquire() returns, and release that"
        )

    def _acquired_by(self, caller: Caller) -> Held[Any] | None:
        """For `lock.acquire()` and then `stack.push(lock)`."""
        bare = (hold for hold in holds_of(self, caller) if not hold._is_block)
        latest = next(bare, None)
        if not self._is_reentrant and next(bare, None):
            raise NotHeld(
                f"__exit__ of {self!r} cannot tell which of the caller's holds to "
                "free; keep what acquire() returns, and release that"
            )
        return latest
