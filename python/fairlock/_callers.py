"""Who is calling.

A caller is a `contextvars` context. Each thread, task, greenlet and `to_thread` job has
its own, and a notebook's cells have one between them.
"""

from __future__ import annotations

import asyncio
import gc
import sys
import threading
from contextvars import Context, ContextVar
from types import FrameType

from ._hosts import running_task

_probe: ContextVar[None] = ContextVar("fairlock")


def _current_context() -> Context:
    """Python gives out only copies of it, but a token refers to the context itself."""
    for referent in gc.get_referents(_probe.set(None)):
        if isinstance(referent, Context):
            return referent
    raise RuntimeError("this interpreter does not show its contextvars context")


class Caller:
    """Whoever is running when this is made."""

    __slots__ = ("context", "error", "task", "thread")

    def __init__(self) -> None:
        self.context = _current_context()
        self.task = running_task()
        self.thread = threading.current_thread()
        # What an `except` or `finally` around the call is dealing with.
        self.error = sys.exc_info()[1]

    def is_same_as(self, earlier: Caller) -> bool:
        """Tasks can be given one context, but two that overlap are two callers."""
        if self.context is not earlier.context:
            return False
        if self.task is earlier.task or not asyncio.isfuture(earlier.task):
            return True
        return earlier.task.done()

    def is_called_from(self, frame: FrameType, its_caller: Caller) -> bool:
        """Whether the code in `frame` has called this code, and waits for it."""
        if self.task is not its_caller.task:
            return False
        above = sys._getframe(1).f_back
        while above and above is not frame:
            above = above.f_back
        return above is frame

    def is_in_a_loop(self) -> bool:
        """Whether to block would stop an event loop."""
        return self.task is not None or asyncio._get_running_loop() is not None
