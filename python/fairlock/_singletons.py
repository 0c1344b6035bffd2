"""With `is_singleton=True`, a class of file lock has one object for each file."""

from __future__ import annotations

import os
import threading
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ._errors import InvalidInput

T = TypeVar("T")

_POSITIONAL = ("lock_file", "timeout", "mode", "thread_local")

_made: WeakValueDictionary[tuple[type, str], Any] = WeakValueDictionary()
# By process, since a child may inherit one that is locked.
_making: dict[int, threading.RLock] = {}


def canonical(path: str) -> str:
    """One name for the file. Its last part is no link, or it cannot be locked."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory or os.curdir), name)


class Singletons(ABCMeta):
    """A metaclass, so that `__init__` does not run again on an object in use."""

    def __call__(cls: type[T], *arguments: Any, **options: Any) -> T:
        make: Callable[..., T] = super().__call__  # type: ignore[misc]
        if not options.get("is_singleton"):
            return make(*arguments, **options)
        asked = dict(zip(_POSITIONAL, arguments, strict=False)) | options
        key = (cls, canonical(os.fsdecode(asked.pop("lock_file"))))
        with _making.setdefault(os.getpid(), threading.RLock()):
            lock: Any = _made.get(key)
            if lock is None:
                lock = _made[key] = make(*arguments, **options)
                lock._first_asked = asked
        _check_same_options(lock, asked)
        made: T = lock
        return made


def _check_same_options(lock: Any, asked: dict[str, Any]) -> None:
    first = lock._defaults() | lock._first_asked
    second = lock._defaults() | asked
    differing = [name for name in first | second if first.get(name) != second.get(name)]
    if differing:
        names = ", ".join(differing)
        raise InvalidInput(f"the singleton {lock!r} was made with another {names}")
