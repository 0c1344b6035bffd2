"""Decorators, `locked()` and `try_acquire()`."""

import asyncio
import contextlib
import functools
import inspect

import fairlock
import pytest
from helpers import EXCLUSIVE, is_free, program


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_decorated_body_runs_under_the_lock(kind):
    lock = kind("job")

    @lock
    def plain(text, *, times):
        """Its own words."""
        return text * times, is_free(kind)

    @lock
    async def coroutine():
        await asyncio.sleep(0)
        return is_free(kind)

    @lock
    def generator():
        yield is_free(kind)

    assert (plain("a", times=2), plain.__doc__) == (("aa", False), "Its own words.")
    assert inspect.iscoroutinefunction(coroutine) and asyncio.run(coroutine()) is False
    assert list(generator()) == [False]
    assert is_free(kind)


def test_a_decorated_function_that_raises_is_recorded_as_failed():
    with pytest.raises(ZeroDivisionError):
        fairlock.Lock("job", record=True)(lambda: 1 / 0)()
    assert [hold.outcome for hold in fairlock.history("job")] == ["failed"]


def test_what_would_run_unlocked_is_not_decorated():
    lock = fairlock.Lock("job")

    def lines():
        yield

    async def rows():
        yield

    with pytest.raises(TypeError, match="async with"):
        lock(rows)
    for above in (
        lambda: asyncio.sleep(0),
        lambda: lines(),
        lambda: rows(),
        contextlib.contextmanager(lines),
        contextlib.asynccontextmanager(rows),
        functools.partial(contextlib.contextmanager(lines)),
    ):
        with pytest.raises(TypeError, match="without the lock"):
            lock(above)()
    assert list(lock(lambda: (row for row in "ab"))()) == ["a", "b"]
    with contextlib.contextmanager(lock(lines))():
        assert lock.locked()


def test_a_coroutine_that_a_decorator_runs_to_its_end_may_return_an_iterator():
    @fairlock.Lock("job")
    @functools.wraps(asyncio.sleep)
    def fetch():
        return asyncio.run(asyncio.sleep(0, iter("ab")))

    assert list(fetch()) == ["a", "b"]


def test_a_coroutine_that_a_decorator_starts_as_a_task_is_refused():
    @fairlock.Lock("job")
    @functools.wraps(asyncio.sleep)
    def start():
        return asyncio.create_task(asyncio.sleep(0))

    async def main():
        with pytest.raises(TypeError, match="without the lock"):
            start()

    asyncio.run(main())


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_another_process_is_seen(kind):
    lock = kind("job")
    assert not lock.locked()
    script = f"with fairlock.{kind.__name__}(name): print('up'); sys.stdin.read()"
    with program(script) as holder:
        assert holder.stdout.readline() == "up\n"
        assert lock.locked() and lock.try_acquire() is None
        assert asyncio.run(lock.try_acquire_async()) is None
        holder.communicate()
    assert not lock.locked()
    with lock.try_acquire():
        assert lock.locked()


def test_a_try_that_is_not_awaited_tells_the_truth_on_an_async_file_lock():
    lock = fairlock.AsyncFileLock("job")
    with fairlock.FileLock("job"):
        assert lock.try_acquire() is None
    with lock.try_acquire():
        assert not is_free(fairlock.FileLock)


def test_locked_is_whether_the_holders_leave_no_room(everywhere, name):
    both, slots = fairlock.RWLock(name), fairlock.Semaphore(name, 2)
    locks = both.read(), both.write(), slots, fairlock.Semaphore(name, 2, take=2)

    def locked():
        return [lock.locked() for lock in locks]

    assert locked() == [False, False, False, False]
    with both.read():
        assert locked() == [False, True, True, True]
    with both.write():
        assert locked() == [True, True, True, True]
    with slots:
        assert locked() == [True, True, False, True]
        with slots:
            assert slots.locked()
