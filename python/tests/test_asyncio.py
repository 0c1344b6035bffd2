"""Tasks, and their cancellation."""

import asyncio
import os

import fairlock
import pytest
from fairlock._waiting import _suspend
from helpers import CancelledAt, eventually, queue_reaches, waiters_of_files


def until(*arguments):
    return asyncio.to_thread(*arguments)


@pytest.mark.parametrize("kind", [fairlock.Lock, fairlock.ReentrantLock])
def test_tasks_that_share_one_lock_exclude_each_other(everywhere, name, kind):
    lock, fences = kind(name), []

    async def work():
        async with lock as hold:
            os.mkdir("inside")
            await asyncio.sleep(0)
            os.rmdir("inside")
            fences.append(hold.fence)

    async def main():
        await asyncio.gather(*(work() for _ in range(100)))

    asyncio.run(main())
    assert fences == sorted(set(fences)) and len(fences) == 100


async def cancel_at_each_pause(lock, other, is_left_clean):
    async def work():
        async with lock:
            await asyncio.sleep(0)

    async def cancelled_at(pause):
        await CancelledAt(pause, work())

    for pause in range(1, 100):
        rival = await other.acquire_async()
        task = asyncio.create_task(cancelled_at(pause))
        await asyncio.wait([task], timeout=0.02)
        await rival.release_async()
        await asyncio.wait([task])
        await until(eventually, is_left_clean)
        if not task.cancelled():
            return task.result() or pause


def test_cancelling_at_any_point_leaves_no_ticket(everywhere, name):
    locks = fairlock.Lock(name, record=True), fairlock.Lock(name)
    assert (
        asyncio.run(cancel_at_each_pause(*locks, lambda: not fairlock.queue(name))) > 3
    )


def test_an_answer_just_before_the_sleep_still_lets_a_cancellation_in():
    class AnsweredLate:
        def is_done_at_once(self):
            return False

        def poll(self, bell, token):
            return True

    async def main():
        await CancelledAt(1, _suspend(AnsweredLate(), None))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_cancelling_at_any_point_leaves_no_file_locked():
    locks = fairlock.FileLock("file"), fairlock.FileLock("file")
    assert asyncio.run(cancel_at_each_pause(*locks, lambda: not waiters_of_files())) > 2
    locks[0].acquire(timeout=30).release()


def test_a_waiter_is_superseded_or_revoked_while_the_loop_runs(everywhere, name):
    async def main():
        lock = fairlock.Lock(name, supersede=True)
        async with lock:
            old = asyncio.create_task(lock.acquire_async())
            await until(queue_reaches, name, 2)
            new = asyncio.create_task(lock.acquire_async())
            with pytest.raises(fairlock.Superseded):
                await old
            await until(fairlock.revoke, name, fairlock.queue(name)[-1].id)
            with pytest.raises(fairlock.Revoked):
                await new

    asyncio.run(main())


def test_a_loss_is_awaited(everywhere, name):
    async def main():
        leaders = fairlock.Election(name).observe()
        async with fairlock.Lock(name) as hold, fairlock.FenceGate("gate").admit(1):
            assert (await anext(leaders)).fence == hold.fence
            lost = asyncio.create_task(hold.wait_lost_async())
            await until(lambda: fairlock.revoke(name, force=True))
            assert await lost and await hold.wait_revoked_async()

    with pytest.raises(fairlock.LockLost):
        asyncio.run(main())


@pytest.mark.linux
def test_a_closed_loop_leaves_no_descriptor():
    async def main():
        async with fairlock.Lock("job", "mem://loops"):
            return len(os.listdir("/proc/self/fd"))

    counts = [asyncio.run(main()) for _ in range(50)]
    assert counts[-1] < counts[0] + 10


def test_a_hold_from_wait_for_is_the_callers():
    async def main():
        for lock in fairlock.Lock("job"), fairlock.FileLock("file"):
            for _ in range(2):
                await asyncio.wait_for(lock.acquire_async(blocking=False), 60)
                lock.release()
            async with lock:
                assert await asyncio.create_task(try_as_another_task(lock)) is None

    async def try_as_another_task(lock):
        return await lock.try_acquire_async()

    asyncio.run(main())


def test_abandoned_generators_release_their_slots():
    slots = fairlock.Semaphore("job", 2)

    async def rows():
        async with slots as hold:
            yield hold

    async def main():
        generators = rows(), rows()
        holds = await asyncio.gather(*(anext(one) for one in generators))
        await asyncio.gather(*(one.aclose() for one in generators))
        return holds

    assert not any(hold.is_held for hold in asyncio.run(main()))
