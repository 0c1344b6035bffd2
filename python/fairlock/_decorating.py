"""A lock as a decorator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any

from ._blocks import Enterable


def guarded(
    lock: Enterable[Any, Any], function: Callable[..., Any]
) -> Callable[..., Any]:
    """The function, with the lock held for as long as its body runs."""

    async def coroutine(*arguments: Any, **options: Any) -> Any:
        async with lock:
            return await function(*arguments, **options)

    def generator(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
        with lock:
            return (yield from function(*arguments, **options))

    def plain(*arguments: Any, **options: Any) -> Any:
        with lock:
            result = function(*arguments, **options)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(
                f"{function!r} returns a coroutine, which would run without the lock; "
                "put the lock directly on the `async def`"
            )
        return result

    if not callable(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"a lock cannot decorate {function!r}; use `async with` in it")
    if inspect.iscoroutinefunction(function):
        return wraps(function)(coroutine)
    if inspect.isgeneratorfunction(function):
        return wraps(function)(generator)
    return wraps(function)(plain)
