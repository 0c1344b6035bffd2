"""Each primitive, from threads."""

import asyncio
import contextlib
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import fairlock
import pytest
from helpers import answered, queue_reaches, visit


def test_threads_that_share_one_lock_are_served_in_order(everywhere, name):
    lock, served = fairlock.Lock(name), []

    def work(number):
        with lock as hold:
            served.append((number, hold.fence))

    with ThreadPoolExecutor(8) as pool, lock:
        for number in range(8):
            pool.submit(work, number)
            queue_reaches(name, number + 2)
    assert [number for number, _ in served] == list(range(8))
    assert served == sorted(served, key=lambda turn: turn[1])


@pytest.mark.parametrize("kind", [fairlock.Lock, fairlock.ReentrantLock])
def test_threads_exclude_each_other(everywhere, name, kind):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, [kind(name)] * 60))
    assert fairlock.queue(name) == []


def test_a_busy_lock_raises_and_shows_its_holder(everywhere, name):
    lock = fairlock.Lock(name, label="naïve v42")
    with lock as hold:
        with pytest.raises(TimeoutError, match="busy"):
            lock.acquire(blocking=False)
        with pytest.raises(fairlock.Timeout):
            answered(lambda: visit(fairlock.Lock(name, timeout=1)))
        queue_reaches(name, 1)
        [ticket] = fairlock.queues(name)[name]
        assert (ticket.id, ticket.fence) == (hold.ticket, hold.fence)
        assert (ticket.pid, ticket.label) == (os.getpid(), "naïve v42")
        assert ticket.holding and ticket.since <= datetime.now(timezone.utc)
        assert fairlock.is_current(name, hold.fence)
    assert not fairlock.is_current(name, hold.fence) and not hold.is_held


def test_a_thread_cannot_release_anothers_hold_by_mistake():
    lock = fairlock.Lock("job")
    hold = lock.acquire()
    with ThreadPoolExecutor(1) as other:
        assert isinstance(other.submit(lock.release).exception(), fairlock.NotHeld)
        assert hold.is_held
        other.submit(hold.release).result()
        with lock as next_hold:
            hold.release()
            assert next_hold.is_held
        # As a framework's dependencies do.
        stack = contextlib.ExitStack()
        stack.enter_context(lock)
        other.submit(stack.close).result()
    assert fairlock.queue("job") == []


def test_blocks_that_take_turns_on_one_thread_release_their_own_holds():
    pool = fairlock.Pool("job", ["a", "b"])

    @contextlib.contextmanager
    def dependency():
        with pool as hold:
            yield hold

    first, second = dependency(), dependency()
    holds = first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert [hold.is_held for hold in holds] == [False, True]
    with contextlib.ExitStack() as stack:
        stack.push(second)
        stack.enter_context(pool)
    assert fairlock.queue("job") == []


def test_a_block_may_release_and_take_the_lock_again():
    lock = fairlock.Lock("job")
    with lock:
        lock.release()
        lock.acquire()
    assert fairlock.queue("job") == []


def test_a_hold_that_nobody_refers_to_is_kept():
    fairlock.Lock("job").acquire()
    with pytest.raises(fairlock.Timeout):
        fairlock.Lock("job").acquire(timeout=0.2)


def test_reentry_keeps_one_ticket_until_the_last_release():
    lock = fairlock.ReentrantLock("job")
    with lock as outer:
        with lock as inner:
            assert inner.fence == outer.fence
            inner.release()
            inner.release()
        assert outer.is_held and not inner.is_held
    assert fairlock.queue("job") == []


def test_readers_slots_and_members(everywhere, name):
    both = fairlock.RWLock(name)
    with both.read(), both.read(), pytest.raises(fairlock.Timeout):
        both.write().acquire(blocking=False)
    with (
        fairlock.Pool(name, [0, 2, 3], take=2) as pair,
        fairlock.Semaphore(name, 4) as one,
    ):
        assert (pair.members, one.slot) == (["0", "2"], 1)
        with pytest.raises(fairlock.Conflict):
            fairlock.Semaphore(name, 5).acquire()


def test_leaving_a_broken_hold_raises(everywhere, name):
    with pytest.raises(fairlock.LockLost), fairlock.Lock(name) as hold:
        assert not hold.wait_lost(0.01)
        fairlock.revoke(name)
        assert hold.wait_revoked() and hold.is_revoked and hold.is_held
        fairlock.revoke(name, hold.ticket, force=True)
        assert hold.wait_lost() and not hold.is_held
        with pytest.raises(fairlock.LockLost, match="removed"):
            hold.check()
    with pytest.raises(KeyboardInterrupt), fairlock.Lock(name, max_hold=0.01) as hold:
        hold.wait_lost()
        raise KeyboardInterrupt


def test_a_loss_keeps_the_error_that_ended_the_block():
    lock = fairlock.Lock("job", max_hold=0.01)
    error = ValueError("the block's own")

    def fail():
        with lock as hold:
            hold.wait_lost()
            raise error

    async def fail_async():
        async with lock as hold:
            await hold.wait_lost_async()
            raise error

    for block in [fail, lambda: asyncio.run(fail_async())]:
        with pytest.raises(fairlock.LockLost) as loss:
            block()
        assert loss.value.__context__ is error


def test_a_release_ends_the_watch_for_a_loss():
    with ThreadPoolExecutor(1) as pool:
        with fairlock.Lock("job") as hold:
            watch = pool.submit(hold.wait_lost)
            assert not hold.wait_revoked(0.05)
        assert fairlock.queue("job") == [] and watch.result() is False


def test_the_record_tells_how_each_block_ended(everywhere, name):
    lock = fairlock.Lock(name, once="v1")
    for ending in (OSError(), KeyboardInterrupt(), SystemExit(0)):
        with pytest.raises(type(ending)), lock:
            raise ending
    with lock as hold:
        hold.fail()
    with pytest.raises(OSError):
        lock.acquire()
        try:
            raise OSError
        finally:
            lock.release()
    with lock as hold:
        assert hold.previous == "failed"
    with pytest.raises(fairlock.AlreadyDone):
        lock.acquire()
    outcomes = [hold.outcome for hold in fairlock.history(name)]
    assert outcomes == [
        "failed",
        "interrupted",
        "interrupted",
        "failed",
        "failed",
        "ok",
    ]
    fairlock.clear_history(name)
    assert fairlock.history(name) == []


def test_an_election_is_observed(everywhere, name):
    election = fairlock.Election(name, label="10.0.0.7")
    leaders = election.observe()
    assert (next(leaders), election.leader()) == (None, None)
    with election:
        assert next(leaders).label == election.leader().label == "10.0.0.7"
    assert next(leaders) is None


def test_a_gate_refuses_a_lower_fence():
    gate = fairlock.FenceGate("gate")
    with gate.admit(8):
        assert gate.mark() == 8
    with pytest.raises(fairlock.StaleFence), gate.admit(7):
        pass


def test_an_address_stays_what_it_was(monkeypatch, tmp_path):
    relative = [fairlock.Lock("job", url) for url in ("./locks", Path("locks"))]
    inherited = fairlock.Lock("job")
    monkeypatch.chdir("/")
    monkeypatch.setenv("FAIRLOCK_URL", "mem://other")
    with inherited as hold:
        for lock in [*relative, inherited]:
            assert lock.url == str(tmp_path / "locks")
            with pytest.raises(fairlock.Timeout):
                pickle.loads(pickle.dumps(lock)).acquire(blocking=False)
        with pytest.raises(TypeError, match="stays in its process"):
            pickle.dumps(hold)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: fairlock.Lock("a//b"), "empty segment"),
        (lambda: fairlock.Lock("job", ""), "empty"),
        (lambda: fairlock.Lock("job", "127.0.0.1:2181"), "zk://"),
        (lambda: fairlock.Lock("job", timeout=-5), "timeout"),
        (lambda: fairlock.Lock("job", ttl=float("nan")), "ttl"),
        (lambda: fairlock.Lock("job", once="").acquire(), "empty"),
        (lambda: fairlock.Lock("job").acquire(5, blocking=False), "blocking"),
        (lambda: fairlock.Lock("job").acquire(True), "blocking=True"),
        (lambda: fairlock.Semaphore("job", 2, take=3), "3 of 2"),
        (lambda: fairlock.Semaphore("job", -1), "of -1"),
        (lambda: fairlock.Semaphore("job", 5000), "4096"),
        (lambda: fairlock.Pool("job", "0,1"), "list"),
        (lambda: fairlock.Pool("job", ["a", "a"]), "twice"),
    ],
)
def test_bad_input_names_its_cause(attempt, cause):
    with pytest.raises(fairlock.InvalidInput, match=cause):
        attempt()
    assert not os.path.exists("locks")


def test_no_thread_of_ours_is_pythons(everywhere, name):
    before = threading.enumerate()
    with fairlock.Lock(name, timeout=float("inf")):
        assert set(threading.enumerate()) <= set(before)
