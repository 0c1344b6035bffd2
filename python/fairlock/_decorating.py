"""A lock as a decorator."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import wraps
from typing import Any

from ._blocks import Enterable

_RUNS_LATER = (
    Iterator,
    AsyncIterator,
    AbstractContextManager,
    AbstractAsyncContextManager,
)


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
        elif not (wraps_a_generator and isinstance(result, _RUNS_LATER)):
            return result
        raise TypeError(
            f"the body of {function!r} would run later, without the lock; "
            "put the lock below the other decorators, or take it in the body"
        )

    if not callable(function):
        raise TypeError(f"a lock decorates a function, and {function!r} is none")
    if inspect.isasyncgenfunction(function):
        raise TypeError(f"a lock cannot decorate {function!r}; use `async with` in it")
    innermost = inspect.unwrap(function)
    generator_tests = inspect.isgeneratorfunction, inspect.isasyncgenfunction
    wraps_a_generator = any(is_one(innermost) for is_one in generator_tests)
    if inspect.iscoroutinefunction(function):
        return wraps(function)(coroutine)
    if inspect.isgeneratorfunction(function):
        return wraps(function)(generator)
    return wraps(function)(plain)
