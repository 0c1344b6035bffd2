"""A release, or the end of a block, frees its own hold and no other."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fairlock
import pytest
from helpers import EXCLUSIVE, REENTRANT, is_free, queue_reaches

WAYS_TO_AWAIT = {
    "wait_for": lambda request: asyncio.wait_for(request, 60),
    "gather": asyncio.gather,
    "task": asyncio.create_task,
    "shield": asyncio.shield,
}


@contextlib.contextmanager
def switching_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def in_a_job(function, *arguments):
    """As `to_thread` does, but always on this thread."""
    return contextvars.copy_context().run(function, *arguments)


@pytest.mark.parametrize("kind", EXCLUSIVE)
@pytest.mark.parametrize("through", WAYS_TO_AWAIT.values(), ids=WAYS_TO_AWAIT)
def test_a_task_that_timed_out_frees_nothing(kind, through):
    lock = kind("job")

    async def loser():
        try:
            await asyncio.wait_for(lock.acquire_async(), 0.02)
        finally:
            with contextlib.suppress(fairlock.NotHeld):
                lock.release()

    async def winner():
        await through(lock.acquire_async())
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.create_task(loser())
        assert not is_free(kind)
        await through(lock.release_async())

    asyncio.run(winner())
    kind("job").acquire(timeout=30).release()


@pytest.mark.parametrize("kind", REENTRANT)
@pytest.mark.parametrize("through", WAYS_TO_AWAIT.values(), ids=WAYS_TO_AWAIT)
def test_a_task_reenters_however_it_awaits(kind, through):
    lock = kind("job", timeout=0)

    async def main():
        async with lock:
            await through(lock.acquire_async())
        assert not is_free(kind)
        lock.release()

    asyncio.run(main())
    assert is_free(kind)


@pytest.mark.parametrize("kind", REENTRANT)
def test_requests_that_one_task_hands_out_exclude_each_other(kind):
    lock = kind("job", timeout=0)

    async def main():
        requests = [lock.acquire_async() for _ in range(3)]
        return await asyncio.gather(*requests, return_exceptions=True)

    first, *others = asyncio.run(main())
    assert [type(other) for other in others] == [fairlock.Timeout] * 2
    first.release()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="tasks take no context")
@pytest.mark.parametrize("kind", REENTRANT)
def test_tasks_that_overlap_in_one_context_are_two_callers(kind):
    lock, context = kind("job"), contextvars.copy_context()

    async def second():
        return lock.try_acquire()

    async def first():
        async with lock:
            return await asyncio.create_task(second(), context=context)

    async def main():
        return await asyncio.create_task(first(), context=context)

    assert asyncio.run(main()) is None


def test_exit_stacks_free_their_own_members():
    pool = fairlock.Pool("gpu", [0, 1, 2])
    stacks = [contextlib.ExitStack() for _ in range(3)]
    holds = [stack.enter_context(pool) for stack in stacks]
    stacks[0].close()
    assert [hold.is_held for hold in holds] == [False, True, True]
    with ThreadPoolExecutor(1) as other:
        other.submit(stacks[1].close).result()
    assert [hold.is_held for hold in holds] == [False, False, True]
    stacks[2].pop_all()
    assert holds[2].is_held
    holds[2].release()


def test_async_exit_stacks_free_their_own_members():
    pool = fairlock.Pool("gpu", [0, 1])

    async def main():
        async with contextlib.AsyncExitStack() as second:
            async with contextlib.AsyncExitStack() as first:
                holds = [await one.enter_async_context(pool) for one in (first, second)]
            return [hold.is_held for hold in holds]

    assert asyncio.run(main()) == [False, True]


def test_a_lock_that_is_pushed_on_a_stack_is_released_by_it():
    pool = fairlock.Pool("gpu", [0, 1])
    with contextlib.ExitStack() as outer:
        with contextlib.ExitStack() as inner:
            pushed = pool.acquire()
            inner.push(pool)
            entered = outer.enter_context(pool)
        assert (pushed.is_held, entered.is_held) == (False, True)


class Wrapper:
    def __init__(self, lock):
        self.lock = lock

    def __enter__(self):
        return self.lock.__enter__()

    def __exit__(self, *ending):
        self.lock.__exit__(*ending)


def test_an_entry_whose_exit_would_be_unknown_is_refused():
    pool = fairlock.Pool("gpu", [0, 1])
    with Wrapper(pool) as hold:
        with pytest.raises(fairlock.InvalidInput, match="which hold"), Wrapper(pool):
            pass
        queue_reaches("gpu", 1)
        assert hold.is_held
    assert fairlock.queue("gpu") == []


def test_an_exit_that_is_looked_up_after_its_entry_is_not_tied_to_the_next():
    pool = fairlock.Pool("gpu", [0, 1])
    with contextlib.ExitStack() as stack:
        hold = pool.__enter__()
        stack.callback(pool.__exit__, None, None, None)
        with pytest.raises(fairlock.InvalidInput, match="which hold"):
            pool.__enter__()
        assert hold.is_held
    assert fairlock.queue("gpu") == []


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_the_exit_of_a_block_that_was_skipped_frees_nothing(kind):
    class SkipIfBusy(kind):
        def __enter__(self):
            with contextlib.suppress(fairlock.Timeout):
                super().__enter__()

    def skip():
        with contextlib.suppress(fairlock.NotHeld), lock:
            pass

    lock = SkipIfBusy("job", timeout=0)
    with ThreadPoolExecutor(1) as other, lock:
        other.submit(skip).result()
        assert not is_free(kind)
    assert is_free(kind)


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_subclass_may_end_its_blocks_with_release(kind):
    class Releasing(kind):
        def __exit__(self, *_):
            self.release()

    lock = Releasing("job")
    for _ in range(3):
        with lock:
            assert not is_free(kind)
        assert is_free(kind)
    assert len(lock._untied) == 1


def test_a_block_of_a_subclass_that_tries_twice_ends_in_another_job():
    class Persistent(fairlock.FileLock):
        def acquire(self):
            try:
                return super().acquire(timeout=0)
            except fairlock.Timeout:
                rival.release()
                return super().acquire()

    rival = fairlock.FileLock("job").acquire()
    stack = contextlib.ExitStack()
    in_a_job(stack.enter_context, Persistent("job"))
    assert not is_free(fairlock.FileLock)
    in_a_job(stack.close)
    assert is_free(fairlock.FileLock)


@pytest.mark.parametrize("probe", [lambda lock: lock, fairlock.FileLock.acquire])
def test_a_subclass_may_take_its_lock_for_a_moment_first(probe):
    class Probing(fairlock.FileLock):
        has_probed = False

        def acquire(self):
            if not self.has_probed:
                self.has_probed = True
                with probe(self):
                    pass
            return super().acquire()

    with Probing("job"):
        assert not is_free(fairlock.FileLock)
    assert is_free(fairlock.FileLock)


def test_a_task_that_a_subclass_starts_has_a_hold_of_its_own():
    tasks, turns = [], []

    class Tidy(fairlock.AsyncFileLock):
        async def acquire(self):
            if not tasks:
                tasks.append(asyncio.create_task(work(self)))
                await asyncio.sleep(0)
            return await super().acquire()

    async def work(lock):
        async with lock:
            turns.append("in")
            await asyncio.sleep(0)
            assert not is_free(fairlock.FileLock)
            turns.append("out")

    async def main():
        await work(Tidy("job"))
        await tasks[0]

    asyncio.run(main())
    assert turns == ["in", "out", "in", "out"]
    assert is_free(fairlock.FileLock)


def test_an_exit_that_may_mean_either_of_two_acquires_frees_neither():
    pool = fairlock.Pool("gpu", [0, 1])
    holds = pool.acquire(), pool.acquire()
    with pytest.raises(fairlock.NotHeld, match="which"):
        pool.__exit__(None, None, None)
    assert all(hold.is_held for hold in holds)
    for hold in holds:
        hold.release()


@pytest.mark.parametrize("kind", EXCLUSIVE)
@pytest.mark.parametrize("enter", [Wrapper, lambda lock: lock.acquire()])
def test_an_exit_by_hand_in_another_job_is_refused(kind, enter):
    lock = kind("job")
    with enter(lock):
        with pytest.raises(fairlock.NotHeld):
            in_a_job(lock.__exit__, None, None, None)
        assert not is_free(kind)
    assert is_free(kind)


def test_an_exit_that_is_unknown_frees_nothing():
    pool = fairlock.Pool("gpu", [0, 1])
    holds = [in_a_job(Wrapper(pool).__enter__) for _ in range(2)]
    with pytest.raises(fairlock.NotHeld):
        Wrapper(pool).__exit__(None, None, None)
    assert all(hold.is_held for hold in holds)
    for hold in holds:
        hold.release()


def test_a_block_whose_hold_was_released_frees_no_other():
    pool = fairlock.Pool("gpu", [0, 1])
    with pool as first:
        first.release()
        second = pool.acquire()
    assert second.is_held
    second.release()


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_pools_next_job_is_a_stranger(kind):
    lock = kind("job", timeout=0)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        hold = await asyncio.to_thread(lock.acquire)
        with pytest.raises(fairlock.Timeout):
            await asyncio.to_thread(lock.acquire)
        with pytest.raises(fairlock.NotHeld):
            await asyncio.to_thread(lock.release)
        assert not is_free(kind)
        hold.release()

    asyncio.run(main())


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_dependency_that_one_job_began_keeps_the_next_out(kind):
    lock = kind("job", timeout=0)

    @contextlib.contextmanager
    def dependency():
        with lock:
            yield

    first = dependency()
    in_a_job(first.__enter__)
    with pytest.raises(fairlock.Timeout):
        in_a_job(dependency().__enter__)
    in_a_job(first.__exit__, None, None, None)
    assert is_free(kind)


@pytest.mark.parametrize("kind", REENTRANT)
def test_code_that_a_block_calls_in_another_context_reenters(kind):
    lock = kind("job")

    async def as_a_task():
        return lock.try_acquire()

    with lock:
        in_a_job(lock.try_acquire).release()
        assert asyncio.run(as_a_task()) is None
    assert is_free(kind)


def test_a_reentry_beside_a_release_is_a_hold():
    lock = fairlock.ReentrantLock("job", "mem://reentry")
    both = threading.Barrier(2)

    def release(hold):
        both.wait()
        hold.release()

    with switching_often(), ThreadPoolExecutor(1) as other:
        for _ in range(1000):
            released = other.submit(release, lock.acquire())
            both.wait()
            with lock.acquire() as inner:
                released.result()
                assert inner.is_held


def test_a_reentry_whose_outer_hold_has_gone_takes_a_ticket():
    lock = fairlock.ReentrantLock("job")
    outer = lock.acquire()
    request = lock.acquire_async()
    outer.release()
    with asyncio.run(request) as inner:
        assert inner.is_held and inner.fence > outer.fence


def test_a_lost_hold_is_not_reentered():
    lock = fairlock.ReentrantLock("job", max_hold=0.01)
    with pytest.raises(fairlock.LockLost), lock as hold:
        hold.wait_lost()
        with lock:
            pytest.fail("it ran without the lock")


def test_a_released_hold_begins_no_block():
    hold = fairlock.Lock("job").acquire()
    hold.release()
    with pytest.raises(fairlock.NotHeld, match="released"), hold:
        pytest.fail("it ran without the lock")


def test_a_file_is_not_left_locked_in_silence():
    lock = fairlock.AsyncFileLock("file")

    async def acquire():
        return await lock.acquire()

    async def main():
        async with lock:
            pass
        hold = await asyncio.create_task(acquire())
        with pytest.raises(fairlock.NotHeld, match="another task"):
            await lock.release()
        assert await lock.try_acquire_async() is None
        await lock.release()
        assert lock.locked()
        hold.release()
        await lock.release()

    asyncio.run(main())


def test_a_release_leaves_a_paused_block_its_hold():
    pool = fairlock.Pool("gpu", [0, 1])

    def rows():
        with pool as hold:
            yield hold

    own, paused = pool.acquire(), rows()
    theirs = next(paused)
    pool.release()
    assert (own.is_held, theirs.is_held) == (False, True)
    paused.close()
    assert not theirs.is_held


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_release_that_is_cancelled_before_it_begins_goes_on(kind):
    lock = kind("job")

    async def main():
        for release in (
            lambda hold: hold.release_async(),
            lambda _: lock.release_async(),
        ):
            releasing = asyncio.ensure_future(release(await lock.acquire_async()))
            assert not is_free(kind)
            releasing.cancel()
            await asyncio.wait([releasing])
            assert releasing.cancelled()
            kind("job").acquire(timeout=30).release()

    asyncio.run(main())


class Overriding(fairlock.FileLock):
    def release(self, force=False):
        super().release(force)


@pytest.mark.parametrize("kind", [fairlock.FileLock, Overriding])
def test_a_release_inside_a_block_leaves_the_outer_one_its_hold(kind):
    lock = kind("job")
    with lock:
        with lock:
            lock.release()
        assert not is_free(kind)
    assert is_free(kind)


@pytest.mark.parametrize("kind", [fairlock.FileLock, Overriding])
def test_threads_that_share_a_hold_leave_none(kind):
    lock = kind("job", thread_local=False, poll_interval=0)

    def work(_):
        for _ in range(300):
            lock.acquire()
            with lock, lock.acquire():
                assert lock.is_locked
            lock.release()

    with switching_often(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert is_free(kind)


def test_a_subclass_whose_own_locking_would_be_skipped_is_refused():
    with pytest.raises(TypeError, match="never be called"):
        type("Own", (fairlock.FileLock,), {"_acquire": print})
