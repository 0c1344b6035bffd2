"""What every hold has: its owner, the ways to find it, and its end."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Coroutine, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeAlias, TypeVar

from ._callers import Caller
from ._errors import Error, NotHeld
from ._native import Call, Entry, finish_at_exit, latest_entry, open_entries
from ._waiting import Insistent, Steps, answer, begin, run, run_async

Given = TypeVar("Given")
Key = tuple[int, int]
if TYPE_CHECKING:
    # What `Entry._close` gives.
    Ending: TypeAlias = Call[object] | Literal[False] | None


def by_object(lock: object) -> Key:
    """Finds the holds that were taken through one lock object."""
    return 0, id(lock)


def open_holds(key: Key) -> Iterator[Held[Any]]:
    """This process's holds with that key, from the newest."""
    hold: Any = latest_entry(key)
    while hold:
        yield hold
        hold = latest_entry(key, hold._number)


def holds_of(lock: object, caller: Caller) -> Iterator[Held[Any]]:
    """Those that the caller has taken through this object, from the newest."""
    for hold in open_holds((id(caller.context), id(lock))):
        if caller.is_same_as(hold._caller):
            yield hold


class Held(Entry, Generic[Given]):
    """One acquisition. As a context manager, it is released on leaving.

    It is made when the lock is asked for, and opened when that is granted.
    """

    # What `as` gets, or None for the hold itself.
    _given: Given | None = None
    # The frame whose `with` statement is sure to end it.
    _frame: FrameType | None = None
    # Whether `lock.release()` has ended it, so that its block has another to free.
    _is_vacated = False

    if TYPE_CHECKING:

        def __enter__(self) -> Given: ...

    def __init__(self, lock: object, subject: str, caller: Caller) -> None:
        self._lock: Any = lock
        self._subject = subject
        self._caller = caller
        # Finds its thread's holds of the lock, through any object. Hashes can collide.
        self._by_thread = id(caller.thread), hash(subject)
        # With those of `by_object` and `holds_of`.
        self._keys = [self._by_thread, (0, id(lock)), (id(caller.context), id(lock))]

    async def __aenter__(self) -> Given:
        return self.__enter__()

    def release(self) -> None:
        """Release this hold, from any thread or task. Doing it again does nothing."""
        run(self._release(sys.exc_info()[1]))

    def release_async(self) -> Coroutine[Any, Any, None]:
        """The same as `release`. If it is cancelled, the release still goes on."""
        return Insistent(self._release(sys.exc_info()[1]))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a hold stays in its process; pass on the lock or the fence")

    def _encloses(self, caller: Caller) -> bool:
        """Whether its block has called the caller, as through `Context.run`."""
        frame = self._frame
        return frame is not None and caller.is_called_from(frame, self._caller)

    def _is_paused_for(self, caller: Caller) -> bool:
        """Whether it has a block that the caller is not in, as in a generator."""
        return self._frame is not None and not self._encloses(caller)

    def _release(self, error: BaseException | None) -> Steps[None]:
        error = self._new(error)
        yield from self._confirm(self._close(error), error)

    def _new(self, error: BaseException | None) -> BaseException | None:
        """A release in `finally` must not say that the work was done."""
        return None if error is self._caller.error else error

    def _after_block(self, ending: Ending, error: BaseException | None) -> None:
        """`__exit__` has begun the release, and calls this if there is more to do."""
        run(self._finish_block(ending, error))

    async def _after_block_async(
        self, ending: Ending, error: BaseException | None
    ) -> None:
        steps = self._finish_block(ending, error)
        if isinstance(error, GeneratorExit):
            # A coroutine that is being closed may not wait.
            begin(steps)
        else:
            await run_async(steps)

    def _finish_block(self, ending: Ending, error: BaseException | None) -> Steps[None]:
        while ending is False and self._is_vacated:
            if not (other := self._lock._in_place_of(self)):
                break
            other._is_vacated = True
            ending = other._close(error)
        return self._confirm(ending, error)

    def _confirm(self, ending: Ending, error: BaseException | None) -> Steps[None]:
        self._frame = None
        try:
            self._check_process()
            if ending:
                yield from answer(ending)
        except Error as failure:
            self._settle(failure, error)

    def _refuse_block(self) -> None:
        """`__enter__` calls this if the hold is not open."""
        raise NotHeld("this hold has been released, or is another process's")

    def _check_process(self) -> None:
        """Raise if it matters that a forked child has no share in the hold."""

    def _settle(self, failure: Error, error: BaseException | None) -> None:
        """Deal with a release that has failed, after work that ended with `error`."""
        raise failure

    def _release_at_exit(self) -> None:
        """Arrange what the end of the process does not do by itself."""


@atexit.register
def _release_at_exit() -> None:
    """A daemon thread may be at work to the last, so its holds end with the process."""
    finish_at_exit()
    at_work = set(threading.enumerate()) - {threading.main_thread()}
    hold: Any
    for hold in set(open_entries()):
        if hold._caller.thread not in at_work:
            hold._release_at_exit()
