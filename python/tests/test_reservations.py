"""Holds that no process has."""

import asyncio
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import fairlock
import pytest
from helpers import (
    CancelledAt,
    answered_async,
    finish,
    output_of,
    program,
    queue_reaches,
)


def test_a_reservation_outlives_its_maker_until_it_is_lifted(everywhere, name):
    script = "print(fairlock.Lock(name, label='freeze').reserve().ticket)"
    made = output_of(script, name).strip()
    [ticket] = fairlock.queue(name)
    assert (ticket.id, ticket.label, ticket.fence) == (made, "freeze", None)
    assert ticket.reserved and ticket.holding
    lock = fairlock.Lock(name)
    assert lock.locked() and lock.try_acquire() is None
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(lock.acquire)
        queue_reaches(name, 2)
        assert fairlock.lift(name, made) is True
        with waiter.result() as hold:
            assert fairlock.lift(name, made) is False
            assert not fairlock.queue(name)[0].reserved
            with pytest.raises(fairlock.InvalidInput, match="no reservation"):
                fairlock.lift(name, hold.ticket)


def test_members_and_slots_are_reserved(everywhere, name):
    broken = fairlock.Pool(name, [1]).reserve(label="fan")
    spare = fairlock.Semaphore(name, 4, take=2, label="own").reserve(label="spare")
    assert (broken.name, broken.members, spare.members) == (name, ["1"], ["0", "2"])
    assert [ticket.label for ticket in fairlock.queue(name)] == ["fan", "spare"]
    with fairlock.Semaphore(name, 4) as hold:
        assert hold.slot == 3
    assert pickle.loads(pickle.dumps(broken)).lift() is True
    assert [ticket.id for ticket in fairlock.revoke(name)] == [spare.ticket]
    assert spare.lift() is False and fairlock.queue(name) == []


def test_a_reservation_waits_its_turn(everywhere, name):
    async def main():
        lock = fairlock.Lock(name, label="freeze")
        async with lock:
            with pytest.raises(fairlock.Timeout):
                lock.reserve(blocking=False)
            with pytest.raises(fairlock.Timeout):
                await answered_async(lambda: lock.reserve_async(0.5))
            await asyncio.to_thread(queue_reaches, name, 1)
            waiting = asyncio.create_task(lock.reserve_async())
            await asyncio.to_thread(queue_reaches, name, 2)
            assert not fairlock.queue(name)[1].reserved
        freeze = await waiting
        assert [ticket.reserved for ticket in fairlock.queue(name)] == [True]
        assert await freeze.lift_async() is True
        assert fairlock.queue(name) == []

    asyncio.run(main())


def test_cancelling_at_any_point_leaves_nothing(everywhere, name):
    lock = fairlock.Lock(name, label="freeze")

    async def cancelled_at(pause):
        return await CancelledAt(pause, lock.reserve_async())

    async def main():
        for pause in range(1, 100):
            rival = await lock.acquire_async()
            task = asyncio.create_task(cancelled_at(pause))
            await asyncio.wait([task], timeout=0.02)
            await rival.release_async()
            await asyncio.wait([task])
            if not task.cancelled():
                return pause, task.result()
            await asyncio.to_thread(queue_reaches, name, 0)

    pauses, freeze = asyncio.run(main())
    assert pauses > 1 and freeze.lift()


@pytest.mark.unix
def test_ctrl_c_in_the_wait_leaves_nothing(everywhere, name):
    script = "fairlock.Lock(name).reserve(label='freeze')"
    with fairlock.Lock(name) as hold, program(script, name) as maker:
        queue_reaches(name, 2)
        maker.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in finish(maker)[2]
        assert [ticket.id for ticket in fairlock.queue(name)] == [hold.ticket]


LATE_CTRL_C = """
from fairlock import _waiting
def block(call, timeout):
    call.wait(None)
    print("made")
    signal.raise_signal(signal.SIGINT)
_waiting._block = block
fairlock.Lock(name).reserve(60, label="freeze")
"""


@pytest.mark.unix
def test_nor_does_ctrl_c_just_as_it_is_made(everywhere, name):
    with program(LATE_CTRL_C, name) as maker:
        assert finish(maker)[:2] == (-signal.SIGINT, "made\n")
    assert fairlock.queue(name) == []


def test_a_reservation_does_not_wait_for_its_own_block():
    gpus = fairlock.Pool("job", [0, 1], label="fan")
    with gpus:
        assert gpus.reserve().members == ["1"]
        with pytest.raises(fairlock.Deadlock):
            fairlock.Lock("job").reserve(label="freeze")
    assert len(fairlock.queue("job")) == 1


@pytest.mark.parametrize(
    ("lock", "cause"),
    [
        (lambda: fairlock.Lock("job"), "label"),
        (lambda: fairlock.Pool("job", [0], label=" "), "label"),
        (lambda: fairlock.RWLock("job", label="why").read(), "shared"),
        (lambda: fairlock.Lock("job", label="why", once="v1"), "recorded"),
        (lambda: fairlock.Lock("job", label="why", supersede_by=1), "supersede"),
        (lambda: fairlock.Lock("job", label="why", max_hold=5), "max_hold"),
    ],
)
def test_bad_input_names_its_cause(lock, cause):
    with pytest.raises(fairlock.InvalidInput, match=cause):
        lock().reserve()
    with pytest.raises(fairlock.InvalidInput, match=cause):
        asyncio.run(lock().reserve_async())
    assert not os.path.exists("locks")
