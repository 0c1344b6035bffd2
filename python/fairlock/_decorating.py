"""A lock as a decorator."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial, wraps
from typing import Any

from ._blocks import Enterable

_FROM_A_GENERATOR = (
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
        if not isinstance(result, late_results) and not _is_a_late_body(result):
            return result
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(
            f"what {function!r} returns would run later, without the lock; "
            "put the lock below the other decorators, or take it in the body"
        )

    if not callable(function):
        raise TypeError(f"a lock decorates a function, and {function!r} is none")
    if inspect.isasyncgenfunction(function):
        raise TypeError(f"a lock cannot decorate {function!r}; use `async with` in it")
    late_results = _late_results(function)
    if inspect.iscoroutinefunction(function):
        return wraps(function)(coroutine)
    if inspect.isgeneratorfunction(function):
        return wraps(function)(generator)
    return wraps(function)(plain)


def _late_results(function: Callable[..., Any]) -> tuple[type, ...]:
    """What other decorators give for a body of its kind that has yet to run."""
    innermost = inspect.unwrap(function)
    if isinstance(innermost, partial):
        return _late_results(innermost.func)
    if inspect.iscoroutinefunction(innermost):
        return (Awaitable,)
    if inspect.isgeneratorfunction(innermost) or inspect.isasyncgenfunction(innermost):
        return _FROM_A_GENERATOR
    return ()


def _is_a_late_body(result: object) -> bool:
    """A generator expression is no function's body, and mostly runs over a copy."""
    if inspect.isgenerator(result):
        return result.gi_code.co_name != "<genexpr>"
    return inspect.iscoroutine(result) or inspect.isasyncgen(result)
