"""What `FileLock` and `AsyncFileLock` share: filelock's options, and the file."""

from __future__ import annotations

import math
import os
import sys
import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._acquiring import Acquirable, Patience, limit
from ._callers import Caller
from ._deadlocks import (
    holds_in_the_way,
    requests_in_the_way,
    thread_has_asked,
    waits_for_itself,
)
from ._errors import InvalidInput, NotHeld, Timeout, busy, file_error
from ._file_holds import FileHold, RelayedHold, hold_to_close, hold_to_open
from ._held import Held, by_object, open_holds
from ._singletons import Singletons, canonical
from ._waiting import Steps, wait

UNSET_MODE = -1

# The ids of the context and of the lock that it asked for last, unless it got that.
_refused: ContextVar[list[int]] = ContextVar("fairlock request")


class FileLockCore(Acquirable[FileHold[Any], Any], metaclass=Singletons):
    """flock(2) on a file, in order of arrival, with the arguments of filelock's.

    It excludes every program that locks the file. Its holder can take it again. The
    file and its directory are made if they are missing.

    Args:
        lock_file: The file's path.
        timeout: Seconds to wait before raising `Timeout`. Below zero is no limit.
        mode: The permissions of a new file, whatever the umask.
        thread_local: With False, all threads share one hold of a `FileLock`, and so
            do not exclude each other.
        blocking: With False, a busy lock raises `Timeout` at once.
        is_singleton: Give the object that was made in this way for the file before.
        poll_interval: Seconds between calls of a `cancel_check`.
        on_acquired: Is called with the file's descriptor when it has been locked.

    The other arguments change nothing. The lock never expires, the file is never
    removed, no soft lock stands in for it, and a release cannot fail.
    """

    _is_reentrant = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "_acquire") or hasattr(cls, "_release"):
            raise TypeError(
                f"{cls.__name__} has filelock's private _acquire or _release, which "
                "would never be called; override acquire and release instead"
            )

    def __init__(
        self,
        lock_file: str | os.PathLike[str],
        timeout: float = -1,
        mode: int = UNSET_MODE,
        thread_local: bool = True,
        *,
        blocking: bool = True,
        is_singleton: bool = False,
        poll_interval: float = 0.05,
        lifetime: float | None = None,
        context_error_policy: Literal["chain", "group"] = "chain",
        close_error_policy: Literal["default", "raise", "suppress"] = "default",
        fallback_to_soft: bool = True,
        preserve_lock_file: bool = False,
        on_acquired: Callable[[int], None] | None = None,
    ) -> None:
        super().__init__()
        _check_mode(mode)
        if on_acquired and sys.platform == "win32":
            raise InvalidInput("on_acquired needs Linux or macOS")
        if lifetime is not None:
            warnings.warn("lifetime is ignored: flock(2) never expires", stacklevel=3)
        self._given_path = os.fsdecode(lock_file)
        self._path = self._given_path
        if self._path and not os.path.isabs(self._path):
            self._path = os.path.join(os.getcwd(), self._path)
        self._subject = canonical(self._path)
        self._file: _native.FileLock | None = None
        self._mode = mode
        self._is_thread_local = thread_local
        self._is_singleton = is_singleton
        self.timeout = timeout
        self.blocking = blocking
        self.poll_interval = _checked_interval(poll_interval)
        self.lifetime = None
        self.context_error_policy = context_error_policy
        self.close_error_policy = close_error_policy
        self.fallback_to_soft = fallback_to_soft
        self.preserve_lock_file = preserve_lock_file
        self.on_acquired = on_acquired

    @property
    def lock_file(self) -> str:
        """The path, as it was given."""
        return self._given_path

    @property
    def timeout(self) -> float:
        """Seconds to wait where `acquire` is given none."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._timeout = -1.0 if seconds is None else float(seconds)

    @property
    def mode(self) -> int:
        """The permissions that were asked for, or else 0o644."""
        return self._mode if self.has_explicit_mode else 0o644

    @property
    def has_explicit_mode(self) -> bool:
        """Whether `mode` was given. Otherwise the umask decides."""
        return self._mode != UNSET_MODE

    @property
    def is_singleton(self) -> bool:
        """The argument of that name."""
        return self._is_singleton

    def is_thread_local(self) -> bool:
        """The argument `thread_local`."""
        return self._is_thread_local

    @property
    def lock_counter(self) -> int:
        """How many times the caller has the lock."""
        while hold := self._own(Caller()):
            # It is 0 if another thread has released that one since.
            if depth := hold._depth:
                return depth
        return 0

    @property
    def is_locked(self) -> bool:
        """Whether the caller has the lock."""
        return self.lock_counter > 0

    def locked(self) -> bool:
        """Whether anyone has the lock. To find out, this takes it for a moment."""
        if not os.path.lexists(self._path):
            return False
        try:
            wait(self._request(0))
        except Timeout:
            return True
        return False

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_file": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._given_path!r}>"

    def _defaults(self) -> dict[str, Any]:
        """What an option that a singleton was not given counts as."""
        by_name = FileLockCore.__init__.__kwdefaults__ or {}
        return {"timeout": -1, "mode": UNSET_MODE, "thread_local": True, **by_name}

    @abstractmethod
    def _is_shared_by_threads(self) -> bool: ...

    def _would_filelock_free(self, hold: Held[Any], caller: Caller) -> bool:
        return hold._caller.thread is caller.thread

    @abstractmethod
    def _relay(self) -> type[RelayedHold] | None:
        """The kind of hold to use if a subclass has its own `acquire` or `release`."""

    def _new_hold(self) -> FileHold[Any]:
        caller = Caller()
        if relayed := hold_to_open(self, caller):
            return relayed
        hold: FileHold[Any] = (self._relay() or FileHold)(self, self._subject, caller)
        hold._request = [id(caller.context), id(self)]
        _refused.set(hold._request)
        return hold

    def _own(self, caller: Caller) -> Held[Any] | None:
        return self._any() if self._is_shared_by_threads() else super()._own(caller)

    def _in_place_of(self, vacated: Held[Any]) -> Held[Any] | None:
        if self._is_shared_by_threads():
            return self._any()
        return super()._in_place_of(vacated)

    def _any(self) -> Held[Any] | None:
        return next(open_holds(by_object(self)), None)

    def _take_for_block(self, hold: FileHold[Any], is_blocking: bool) -> Steps[None]:
        return self._take(hold, self._patience(), is_blocking)

    def _patience(
        self,
        timeout: float | None = None,
        poll_interval: float | None = None,
        blocking: bool | None = None,
        cancel_check: Callable[[], bool] | None = None,
    ) -> Patience:
        seconds = limit(timeout, self.timeout, True)
        if not (self.blocking if blocking is None else blocking):
            seconds = 0
        elif seconds is not None and seconds < 0:
            seconds = None
        if poll_interval is None:
            poll_interval = self.poll_interval
        interval = max(_checked_interval(poll_interval), 0.001)
        if not cancel_check and not self._is_shared_by_threads():
            return Patience(seconds)

        def meanwhile(hold: FileHold[Any]) -> None:
            outer = self._any() if self._is_shared_by_threads() else None
            if outer and hold._join(hold._keys, outer):
                return
            if cancel_check and cancel_check():
                raise busy(f"the wait for the lock on {self._path!r} was called off")

        return Patience(seconds, meanwhile, interval)

    def _request(self, seconds: float | None) -> _native.Call[_native.FileGuard]:
        if not os.path.isdir(os.path.dirname(self._path)):
            try:
                # The first is what a dangling link on the way leads to.
                for path in canonical(self._path), self._path:
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                cause = f"cannot make the lock file's directory: {error.strerror}"
                raise file_error(error.errno or 0, error.filename, cause) from None
        if not self._file:
            mode = self._mode if self.has_explicit_mode else None
            self._file = _native.FileLock(self._path, mode)
        return self._file.acquire(seconds)

    def _reenter(
        self,
        hold: FileHold[Any],
        outer: Held[Any],
        patience: Patience,
        is_blocking: bool,
    ) -> Steps[None]:
        yield from super()._reenter(hold, outer, patience, is_blocking)
        hold._request.clear()

    def _queue_for(self, hold: FileHold[Any], patience: Patience) -> Steps[None]:
        try:
            yield from super()._queue_for(hold, patience)
        except Timeout as timeout:
            timeout.lock_file = self._given_path
            raise

    def _after_grant(self, hold: FileHold[Any]) -> None:
        hold._request.clear()
        if self.on_acquired:
            self.on_acquired(hold._guard.descriptor)

    def _may_deadlock(self, hold: FileHold[Any], is_blocking: bool) -> bool:
        return is_blocking and thread_has_asked(hold)

    def _refuse_deadlock(self, hold: FileHold[Any], is_blocking: bool) -> Steps[None]:
        # filelock counts a hold from `acquire` too.
        if holds_in_the_way(hold, only_blocks=False) or requests_in_the_way(hold):
            raise waits_for_itself(self)
        yield from ()

    def _release_own(self, force: bool) -> Steps[None]:
        """It notes the caller now, and takes its steps later."""
        caller = Caller()
        block = hold_to_close(self)
        if block and not force and (block._number or self._in_place_of(block)):
            return block._end_block()
        return self._steps_to_release(caller, self._has_refused(caller), force)

    def _has_refused(self, caller: Caller) -> bool:
        return _refused.get(None) == [id(caller.context), id(self)]

    def _for_a_strangers_exit(self, caller: Caller) -> Held[Any]:
        """As `release`, unless that might leave another's block open in silence."""
        if self._is_shared_by_threads() and (shared := self._any()):
            return shared
        if self._any() and not self._has_refused(caller):
            return super()._for_a_strangers_exit(caller)
        # It was never opened, so its end does nothing.
        return Held(self, self._subject, caller)

    def _steps_to_release(
        self, caller: Caller, was_refused: bool, force: bool
    ) -> Steps[None]:
        if (yield from self._give_back(caller)):
            while force and (yield from self._give_back(caller)):
                pass
            return
        # A release after a failed acquire does nothing. Any other that filelock would
        # carry out must not leave the file locked in silence.
        other = self._any()
        if other and not was_refused and self._would_filelock_free(other, caller):
            raise NotHeld(
                f"another task or job holds {self!r}; "
                "call release() on what its acquire() returned"
            )


def _check_mode(mode: int) -> None:
    if isinstance(mode, bool) or not isinstance(mode, int):
        raise TypeError(f"the mode is {mode!r}; give a number, such as 0o664")
    if mode != UNSET_MODE and not 0o600 <= mode <= 0o777:
        raise InvalidInput(f"the mode is {mode:#o}; give one from 0o600 to 0o777")


def _checked_interval(seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise InvalidInput(f"poll_interval is {seconds}; give seconds, from 0 up")
    return float(seconds)
