"""Waiting for a call. However a wait ends, nothing of the call is left."""

from __future__ import annotations

import asyncio
import itertools
import os
import threading
import time
import weakref
from typing import TypeVar

from ._native import Bell, Call

T = TypeVar("T")

# The main thread comes back this often, since only then can Ctrl-C be raised.
_NAP = 0.05


def wait(call: Call[T], timeout: float | None = None) -> T:
    """Block without the GIL. After `timeout`, the result is None."""
    try:
        if threading.current_thread() is not threading.main_thread():
            call.wait(timeout)
        elif timeout is None:
            while not call.wait(_NAP):
                pass
        else:
            end = time.monotonic() + timeout
            while not call.wait(min(timeout, _NAP)):
                if (timeout := end - time.monotonic()) <= 0:
                    break
        return call.result()
    finally:
        call.cancel()


class _Sleepers:
    """The tasks of one event loop that wait for a call."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.bell.rung():
            if (future := self.futures.get(token)) and not future.done():
                future.set_result(None)


_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Sleepers]
_loops = weakref.WeakKeyDictionary()
_tokens = itertools.count()


async def wait_async(call: Call[T]) -> T:
    """Wait in an asyncio task, which may be cancelled at any point."""
    loop, token, pid = asyncio.get_running_loop(), next(_tokens), os.getpid()
    sleepers = _loops.get(loop) or _loops.setdefault(loop, _Sleepers(loop))
    try:
        while not call.poll(sleepers.bell, token):
            sleepers.futures[token] = loop.create_future()
            await sleepers.futures[token]
        return call.result()
    finally:
        sleepers.futures.pop(token, None)
        if pid == os.getpid():
            call.cancel()
