"""The event loops that a caller may run on.

The library's threads never touch the interpreter. To wake a loop they ring a bell: a
descriptor that becomes readable, and that all of the loop's waiters share.
"""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ._native import Bell

Action = Callable[[], object]


class Host(ABC):
    """The running loop."""

    loop: Any

    @abstractmethod
    def listen(self, bell: Bell, on_ring: Action) -> Action:
        """Have the loop call `on_ring`, until the result is called."""

    @abstractmethod
    def new_event(self) -> Any:
        """Something for one waiter to sleep on, until its `set()` is called."""


class TaskHost(Host):
    """One whose waiters are coroutines."""

    @abstractmethod
    async def sleep(self, event: Any, timeout: float | None) -> None: ...

    @abstractmethod
    async def checkpoint(self) -> None:
        """Let the other tasks run, and a cancellation in."""


class Asyncio(TaskHost):
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()

    def listen(self, bell: Bell, on_ring: Action) -> Action:
        try:
            self.loop.add_reader(bell.fileno(), on_ring)
        except NotImplementedError:
            return self._listen_by_reading(bell, on_ring)
        return lambda: self.loop.remove_reader(bell.fileno())

    def _listen_by_reading(self, bell: Bell, on_ring: Action) -> Action:
        """For the default loop of Windows, which cannot wait without reading."""
        ear = socket.fromfd(bell.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        ear.setblocking(False)

        reading: Any = None

        def read() -> None:
            nonlocal reading
            reading = self.loop._proactor.recv(ear, 1)
            reading.add_done_callback(heard)

        def heard(_: object) -> None:
            if ear.fileno() != -1 and not reading.cancelled():
                read()
                on_ring()

        def stop() -> None:
            reading.cancel()
            ear.close()

        read()
        return stop

    def new_event(self) -> Any:
        return asyncio.Event()

    async def sleep(self, event: Any, timeout: float | None) -> None:
        if timeout is None:
            await event.wait()
            return
        timer = self.loop.call_later(timeout, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)


class Trio(TaskHost):
    def __init__(self) -> None:
        self._trio = import_module("trio")
        self.loop = self._trio.lowlevel.current_trio_token()

    def listen(self, bell: Bell, on_ring: Action) -> Action:
        scope = self._trio.CancelScope()

        async def listen_for_fairlock() -> None:
            with scope:
                while True:
                    await self._trio.lowlevel.wait_readable(bell)
                    on_ring()

        self._trio.lowlevel.spawn_system_task(listen_for_fairlock)
        return lambda: scope.cancel()

    def new_event(self) -> Any:
        return self._trio.Event()

    async def sleep(self, event: Any, timeout: float | None) -> None:
        with self._trio.move_on_after(float("inf") if timeout is None else timeout):
            await event.wait()

    async def checkpoint(self) -> None:
        await self._trio.lowlevel.checkpoint()


class Gevent(Host):
    def __init__(self) -> None:
        self.loop = import_module("gevent").get_hub().loop

    def listen(self, bell: Bell, on_ring: Action) -> Action:
        readable = 1
        watcher = self.loop.io(bell.fileno(), readable)
        watcher.start(on_ring)

        def stop() -> None:
            watcher.stop()
            watcher.close()

        return stop

    def new_event(self) -> Any:
        return import_module("gevent.event").Event()


class Eventlet(Host):
    def __init__(self) -> None:
        self.loop = import_module("eventlet.hubs").get_hub()

    def listen(self, bell: Bell, on_ring: Action) -> Action:
        def ring(*_: object) -> None:
            on_ring()

        # The last two are for a descriptor that is closed meanwhile, which ours is not.
        listener = self.loop.add(self.loop.READ, bell.fileno(), ring, ring, ring)
        return lambda: self.loop.remove(listener)

    def new_event(self) -> Any:
        return import_module("eventlet.green.threading").Event()


def running_task() -> object:
    """The task of asyncio or trio that is running, or None."""
    if asyncio._get_running_loop() and (task := asyncio.current_task()):
        return task
    if trio := sys.modules.get("trio.lowlevel"):
        try:
            return trio.current_task()
        except RuntimeError:
            return None
    return None


def task_host() -> TaskHost:
    """The loop of the running coroutine. anyio's is one of the two."""
    task = running_task()
    return Asyncio() if task is None or asyncio.isfuture(task) else Trio()


def green_host() -> type[Host] | None:
    """The hub whose greenlets go on while a plain function waits, if there is one.

    Its events have `wait(timeout)`.
    """
    if "greenlet" not in sys.modules:
        return None
    current = sys.modules["greenlet"].getcurrent()
    if _is_a(current, "gevent", "Greenlet"):
        return Gevent
    if _is_a(current, "eventlet.greenthread", "GreenThread"):
        return Eventlet
    gevent = sys.modules.get("gevent.monkey")
    if gevent and gevent.is_anything_patched():
        return Gevent
    eventlet = sys.modules.get("eventlet.patcher")
    if eventlet and eventlet.already_patched:
        return Eventlet
    return None


def blocked_by_a_wait() -> object:
    """What stands still while a plain function waits: its greenlet, or its thread."""
    if green_host():
        return sys.modules["greenlet"].getcurrent()
    return threading.current_thread()


def _is_a(thing: object, module: str, kind: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), kind, ()))
