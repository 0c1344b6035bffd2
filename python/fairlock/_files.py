"""The classes that take the place of filelock's."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

from ._callers import Caller
from ._deadlocks import thread_has_asked, waits_for_itself
from ._file_base import UNSET_MODE, FileLockCore
from ._file_holds import (
    AsyncRelayedHold,
    FileHold,
    RelayedHold,
    SyncRelayedHold,
    entering,
)
from ._held import Held, open_holds
from ._hosts import running_task
from ._waiting import Insistent, Steps, run

if TYPE_CHECKING:
    from typing_extensions import Self


def _is_overridden(lock: Any, own_methods: tuple[object, object]) -> bool:
    methods = lock.acquire, lock.release
    return tuple(getattr(method, "__func__", None) for method in methods) != own_methods


class FileLock(FileLockCore):
    """In place of `filelock.FileLock`. Its base class explains the arguments.

    Threads, tasks and greenlets that share one exclude each other.
    """

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...

    def acquire(
        self,
        timeout: float | None = None,
        poll_interval: float | None = None,
        *,
        blocking: bool | None = None,
        cancel_check: Callable[[], bool] | None = None,
    ) -> FileHold[Self]:
        """Wait for the lock. Raises `Timeout`, also once `cancel_check` says True."""
        patience = self._patience(timeout, poll_interval, blocking, cancel_check)
        return self._acquire_now(patience)

    def acquire_async(
        self, timeout: float | None = None, *, blocking: bool | None = None
    ) -> Coroutine[Any, Any, FileHold[Self]]:
        """The same as `acquire`. Cancelling it leaves the queue."""
        return self._acquire_later(self._patience(timeout, blocking=blocking))

    def try_acquire(self) -> FileHold[Self] | None:
        """The hold if there is no wait for it, and otherwise None."""
        return self._try_now()

    def try_acquire_async(self) -> Coroutine[Any, Any, FileHold[Self] | None]:
        """The same as `try_acquire`."""
        return self._try_later()

    def release(self, force: bool = False) -> None:
        """Undo one acquire of the caller's, or with `force` all of them."""
        run(self._release_own(force))

    def release_async(self, force: bool = False) -> Coroutine[Any, Any, None]:
        """The same as `release`."""
        return Insistent(self._release_own(force))

    def _is_shared_by_threads(self) -> bool:
        return not self._is_thread_local

    def _relay(self) -> type[RelayedHold] | None:
        return SyncRelayedHold if _is_overridden(self, _SYNC_METHODS) else None

    def _enter(self, hold: FileHold[Any]) -> None:
        if isinstance(hold, RelayedHold):
            with hold._relaying(entering):
                self.acquire()
        else:
            super()._enter(hold)


class AsyncFileLock(FileLock):
    """In place of `filelock.AsyncFileLock`. Tasks that share one exclude each other.

    It needs no thread of Python's, so `loop`, `run_in_executor`, `executor` and
    `thread_local` change nothing.
    """

    def __init__(
        self,
        lock_file: str | os.PathLike[str],
        timeout: float = -1,
        mode: int = UNSET_MODE,
        thread_local: bool = False,
        *,
        loop: object = None,
        run_in_executor: bool = True,
        executor: object = None,
        **options: Any,
    ) -> None:
        super().__init__(lock_file, timeout, mode, thread_local, **options)
        self.loop = loop
        self.run_in_executor = run_in_executor
        self.executor = executor

    def __enter__(self) -> NoReturn:
        raise NotImplementedError("an AsyncFileLock needs `async with`")

    if TYPE_CHECKING:

        async def __aenter__(self) -> Self: ...

    def acquire(  # type: ignore[override]
        self,
        timeout: float | None = None,
        poll_interval: float | None = None,
        *,
        blocking: bool | None = None,
        cancel_check: Callable[[], bool] | None = None,
    ) -> Coroutine[Any, Any, FileHold[Self]]:
        """As `FileLock.acquire`. The hold is the caller's, whichever task awaits it."""
        patience = self._patience(timeout, poll_interval, blocking, cancel_check)
        return self._acquire_later(patience)

    def release(self, force: bool = False) -> Coroutine[Any, Any, None]:  # type: ignore[override]
        """Undo one acquire of the caller's, or with `force` all of them."""
        return Insistent(self._release_own(force))

    def _defaults(self) -> dict[str, Any]:
        by_name = AsyncFileLock.__init__.__kwdefaults__ or {}
        return {**super()._defaults(), "thread_local": False, **by_name}

    def _is_shared_by_threads(self) -> bool:
        return False

    def _may_deadlock(self, hold: FileHold[Any], is_blocking: bool) -> bool:
        return thread_has_asked(hold)

    def _refuse_deadlock(self, hold: FileHold[Any], is_blocking: bool) -> Steps[None]:
        """As in filelock, a task may not wait for its own hold of another object."""
        for other in open_holds(hold._by_thread):
            if other._subject == self._subject and other._caller.task is running_task():
                raise waits_for_itself(self)
        yield from ()

    def _would_filelock_free(self, hold: Held[Any], caller: Caller) -> bool:
        return True

    def _relay(self) -> type[RelayedHold] | None:
        return AsyncRelayedHold if _is_overridden(self, _ASYNC_METHODS) else None

    async def _enter_async(self, hold: FileHold[Any]) -> None:
        if isinstance(hold, RelayedHold):
            with hold._relaying(entering):
                await self.acquire()
        else:
            await super()._enter_async(hold)


_SYNC_METHODS = FileLock.acquire, FileLock.release
_ASYNC_METHODS = AsyncFileLock.acquire, AsyncFileLock.release
