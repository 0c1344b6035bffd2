"""Waiting for a call, in the way of the caller's host.

Work of several calls is written once, as steps: a generator that yields each call and
for how long to wait on it. `run` and `run_async` do the waiting.
"""

from __future__ import annotations

import inspect
import itertools
import math
import os
import threading
import time
from collections.abc import Coroutine, Generator
from contextlib import closing, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ._errors import Error
from ._hosts import Host, green_host, task_host
from ._native import Bell, Call

T = TypeVar("T")
Steps = Generator[tuple["Call[Any]", float | None], None, T]

# The main thread comes back this often, since only then can Ctrl-C be raised.
_NAP = 0.05


def answer(call: Call[T]) -> Steps[T]:
    """The call's result. However the wait ends, nothing of the call is left."""
    try:
        yield call, None
        return call.result()
    finally:
        call.cancel()


def run(steps: Steps[None]) -> None:
    """Take the steps in a plain function."""
    try:
        for call, timeout in steps:
            _block(call, timeout)
    finally:
        steps.close()


async def run_async(steps: Steps[None]) -> None:
    """Take the steps in a task, which may be cancelled at any point."""
    try:
        for call, timeout in steps:
            await _suspend(call, timeout)
    finally:
        steps.close()


class Insistent(Coroutine[Any, Any, None]):
    """`run_async`, but the first step is taken even if a cancellation comes before it."""

    def __init__(self, steps: Steps[None]) -> None:
        self._steps = steps
        self._running = run_async(steps)

    def __await__(self) -> Generator[Any, Any, None]:
        return self._running.__await__()

    def send(self, value: Any) -> Any:
        return self._running.send(value)

    def throw(self, *error: Any) -> Any:
        if inspect.getgeneratorstate(self._steps) == inspect.GEN_CREATED:
            with suppress(Error):
                begin(self._steps)
        return self._running.throw(*error)

    def close(self) -> None:
        self._running.close()


def begin(steps: Steps[None]) -> None:
    """Take the steps up to the first wait."""
    with closing(steps):
        next(steps, None)


def wait(call: Call[T], timeout: float | None = None) -> T:
    """The result of one call, or None after `timeout`."""
    try:
        _block(call, timeout)
        return call.result()
    finally:
        call.cancel()


async def wait_async(call: Call[T]) -> T:
    """The same as `wait`."""
    try:
        await _suspend(call, None)
        return call.result()
    finally:
        call.cancel()


def _block(call: Call[Any], timeout: float | None) -> None:
    if host := green_host():
        if call.is_done_at_once():
            return
        with closing(_sleeps(host(), call, timeout)) as sleeps:
            for event, seconds in sleeps:
                event.wait(seconds)
    elif threading.current_thread() is threading.main_thread():
        left = math.inf if timeout is None else timeout
        end = time.monotonic() + left
        while not call.wait(min(left, _NAP)):
            left = end - time.monotonic()
            if left <= 0:
                break
    else:
        call.wait(timeout)


async def _suspend(call: Call[Any], timeout: float | None) -> None:
    """Pause at least once, however soon the answer comes."""
    host = task_host()
    has_paused = False
    if not call.is_done_at_once():
        with closing(_sleeps(host, call, timeout)) as sleeps:
            for event, seconds in sleeps:
                await host.sleep(event, seconds)
                has_paused = True
    if not has_paused:
        await host.checkpoint()


class _Sleepers:
    """Those on one loop who wait for a call. The bell lasts while there are any."""

    def __init__(self, host: Host) -> None:
        # So that no other loop gets its id.
        self.loop = host.loop
        self.bell = Bell()
        self.events: dict[int, Any] = {}
        self.stop_listening = host.listen(self.bell, self._wake)

    def _wake(self) -> None:
        for token in self.bell.rung():
            if token in self.events:
                self.events[token].set()


# By process and loop. They are weak so that a closed loop's tasks leave their queues.
_sleepers: WeakValueDictionary[tuple[int, int], _Sleepers] = WeakValueDictionary()
_tokens = itertools.count()


def _sleeps(
    host: Host, call: Call[Any], timeout: float | None
) -> Generator[tuple[Any, float | None], None, None]:
    """Each event to sleep on and for how long, until the call is done or time is up."""
    end = None if timeout is None else time.monotonic() + timeout
    pid = os.getpid()
    key = (pid, id(host.loop))
    token = next(_tokens)
    sleepers = _sleepers.get(key) or _sleepers.setdefault(key, _Sleepers(host))
    try:
        while not call.poll(sleepers.bell, token):
            left = None if end is None else end - time.monotonic()
            if left is not None and left <= 0:
                return
            sleepers.events[token] = host.new_event()
            yield sleepers.events[token], left
    finally:
        sleepers.events.pop(token, None)
        # A forked child shares the loop's epoll with its parent.
        if not sleepers.events and pid == os.getpid():
            _sleepers.pop(key, None)
            sleepers.stop_listening()
