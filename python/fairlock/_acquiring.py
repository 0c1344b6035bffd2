"""`acquire` and `release`. A hold belongs to whoever called for it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar, cast

from ._blocks import Enterable, Given, H
from ._callers import Caller
from ._deadlocks import noted_as_waiting
from ._decorating import guarded
from ._errors import InvalidInput, Timeout
from ._held import Held, by_object, holds_of, open_holds
from ._native import Call
from ._waiting import Steps, answer, run, run_async

F = TypeVar("F", bound=Callable[..., Any])


class Patience(NamedTuple):
    """For how long a request waits."""

    seconds: float | None
    # What to do every `interval` seconds. It may open the hold, or raise.
    meanwhile: Callable[[Any], None] | None = None
    interval: float | None = None


TRY = Patience(0)


def limit(timeout: float | None, own: float | None, blocking: bool) -> float | None:
    """The seconds that a request may take, or None for no limit."""
    if isinstance(timeout, bool):
        raise InvalidInput(f"the timeout is {timeout}; write blocking={timeout}")
    if not blocking:
        if timeout not in (None, -1, 0):
            raise InvalidInput("a timeout cannot go with blocking=False")
        return 0
    timeout = own if timeout is None else timeout
    return None if timeout in (-1, float("inf")) else timeout


class Acquirable(Enterable[H, Given]):
    """A lock object. Its subclasses give these steps their public names."""

    @abstractmethod
    def _request(self, seconds: float | None) -> Call[Any]: ...

    @abstractmethod
    def _refuse_deadlock(self, hold: H, is_blocking: bool) -> Steps[None]:
        """The lock is busy. Raise if that is for a hold which waits for the caller."""

    @abstractmethod
    def _may_deadlock(self, hold: H, is_blocking: bool) -> bool:
        """A quick look, which spares most requests a try and `_refuse_deadlock`."""

    def _after_grant(self, hold: H) -> None:
        """For a hold that is no re-entry. If this raises, the hold is released."""

    def __call__(self, function: F) -> F:
        """As a decorator: hold the lock while the function or coroutine runs."""
        return cast(F, guarded(self, function))

    def _own(self, caller: Caller) -> Held[Any] | None:
        """The caller's latest hold, or else that of a block which has called it."""
        if own := next(holds_of(self, caller), None):
            return own
        for hold in open_holds(by_object(self)):
            if hold._encloses(caller):
                return hold
        return None

    def _to_release(self, caller: Caller) -> Held[Any] | None:
        """The same, but a block that goes on elsewhere keeps its hold if it can."""
        for hold in holds_of(self, caller):
            if not hold._is_paused_for(caller):
                return hold
        return self._own(caller)

    def _in_place_of(self, vacated: Held[Any]) -> Held[Any] | None:
        """A block that calls `lock.release()` and `lock.acquire()` frees that hold."""
        for hold in holds_of(self, vacated._caller):
            if hold._number > vacated._number and not hold._is_block:
                return hold
        return None

    def _take(self, hold: H, patience: Patience, is_blocking: bool) -> Steps[None]:
        """Whether this re-enters is settled at the call, before the first step."""
        if self._is_reentrant and (outer := self._own(hold._caller)):
            return self._reenter(hold, outer, patience, is_blocking)
        if patience.seconds is None and self._may_deadlock(hold, is_blocking):
            return self._queue_unless_deadlocked(hold, patience, is_blocking)
        return self._queue_for(hold, patience)

    def _reenter(
        self, hold: H, outer: Held[Any], patience: Patience, is_blocking: bool
    ) -> Steps[None]:
        if not hold._join(hold._keys, outer):
            # Another thread has released it since.
            yield from self._take(hold, patience, is_blocking)
        elif loss := hold._guard.loss():
            yield from answer(loss)

    def _queue_unless_deadlocked(
        self, hold: H, patience: Patience, is_blocking: bool
    ) -> Steps[None]:
        if not (yield from self._try(hold)):
            yield from self._refuse_deadlock(hold, is_blocking)
            yield from self._queue_for(hold, patience)

    def _try(self, hold: H) -> Steps[bool]:
        try:
            yield from self._queue_for(hold, TRY)
        except Timeout:
            return False
        return True

    def _queue_for(self, hold: H, patience: Patience) -> Steps[None]:
        call = self._request(patience.seconds)
        try:
            with noted_as_waiting(hold, call):
                # A task pauses even for a free lock, or its loop would starve others.
                if hold._caller.task or not call.is_done_at_once():
                    yield from _wait_turn(hold, call, patience)
                if hold._number:
                    return
                # The guard is in no variable, where a signal's traceback could keep it.
                hold._open(hold._keys, call.result())
            self._after_grant(hold)
        finally:
            call.cancel()

    def _acquire_now(self, patience: Patience) -> H:
        hold = self._new_hold()
        try:
            run(self._take(hold, patience, is_blocking=True))
            return hold
        except BaseException:
            hold._abandon()
            raise

    def _acquire_later(self, patience: Patience) -> Coroutine[Any, Any, H]:
        """No coroutine itself: `gather` and `wait_for` run those in another task."""
        hold = self._new_hold()
        return _opened(hold, self._take(hold, patience, is_blocking=False))

    def _try_now(self) -> H | None:
        try:
            return self._acquire_now(TRY)
        except Timeout:
            return None

    def _try_later(self) -> Coroutine[Any, Any, H | None]:
        hold = self._new_hold()
        steps = self._take(hold, TRY, is_blocking=False)

        async def try_acquire() -> H | None:
            try:
                return await _opened(hold, steps)
            except Timeout:
                return None

        return try_acquire()

    def _give_back(self, caller: Caller) -> Steps[bool]:
        """Release one hold of the caller's, and return whether there was one."""
        while hold := self._to_release(caller):
            error = hold._new(caller.error)
            hold._is_vacated = True
            # It is False if another thread has closed it since.
            if (ending := hold._close(error)) is not False:
                yield from hold._confirm(ending, error)
                return True
        return False


def _wait_turn(hold: Held[Any], call: Call[Any], patience: Patience) -> Steps[None]:
    """Until the call is done, or `meanwhile` has opened the hold."""
    yield call, patience.interval
    while patience.meanwhile and call.is_pending():
        patience.meanwhile(hold)
        if hold._number:
            return
        yield call, patience.interval


async def _opened(hold: H, steps: Steps[None]) -> H:
    try:
        await run_async(steps)
        return hold
    except BaseException:
        hold._abandon()
        raise
