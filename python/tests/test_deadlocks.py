"""A wait that could never end is refused at once, and no other."""

import asyncio
import contextlib
import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fairlock
import pytest
from helpers import (
    EXCLUSIVE,
    eventually,
    finish,
    output_of,
    program,
    queue_reaches,
    running,
    waiters_of_files,
)


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_thread_cannot_wait_for_its_own_block(kind):
    with kind("job"):
        with pytest.raises(RuntimeError, match="would wait for itself") as raised:
            kind("job/" if kind is not fairlock.FileLock else "./job").acquire()
        assert raised.type is fairlock.Deadlock
        with pytest.raises(fairlock.Deadlock):
            contextvars.copy_context().run(kind("job").acquire)
        with pytest.raises(fairlock.Timeout):
            kind("job").acquire(timeout=1)


def test_it_is_refused_on_every_store(everywhere, name):
    lock = fairlock.Lock(name)
    with lock.acquire(), pytest.raises(fairlock.Deadlock), lock:
        pass
    queue_reaches(name, 0)


def test_a_gate_cannot_wait_for_itself():
    gate = fairlock.FenceGate("gate")
    with gate.admit(1), pytest.raises(fairlock.Deadlock), gate.admit(1):
        pass


def test_a_gate_cannot_block_the_loop_of_a_task_that_waits_for_it():
    gate = fairlock.FenceGate("gate")

    async def write():
        async with gate.admit(1):
            pass

    async def main():
        waiter = asyncio.create_task(write())
        await asyncio.sleep(0)
        with pytest.raises(fairlock.Deadlock), gate.admit(1):
            pass
        holder.kill()
        await waiter

    script = "with fairlock.FenceGate('gate').admit(1): print(); input()"
    with program(script) as holder:
        holder.stdout.readline()
        asyncio.run(main())


def test_only_what_own_blocks_leave_no_room_for_is_refused():
    pool = fairlock.Pool("gpu", ["a", "b"])
    with ThreadPoolExecutor(1) as other, pool:
        theirs = other.submit(pool.acquire).result()
        other.submit(lambda: (queue_reaches("gpu", 3), theirs.release()))
        with pool, pytest.raises(fairlock.Deadlock):
            pool.acquire()
        with pytest.raises(fairlock.Deadlock):
            fairlock.Lock("gpu").acquire()


def test_a_reader_cannot_wait_for_a_writer_that_waits_for_it():
    both = fairlock.RWLock("job")
    with ThreadPoolExecutor(1) as other, both.read():
        with both.read(), pytest.raises(fairlock.Deadlock):
            both.write().acquire()
        other.submit(lambda: both.write().acquire().release())
        queue_reaches("job", 2)
        with pytest.raises(fairlock.Deadlock):
            both.read().acquire()


def test_a_hold_that_was_handed_on_is_waited_for():
    lock = fairlock.Lock("job")
    first = lock.acquire()
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: (queue_reaches("job", 2), first.release()))
        with lock as second:
            assert second.fence > first.fence


def test_a_block_in_a_paused_job_is_waited_for():
    lock = fairlock.Lock("job")

    @contextlib.contextmanager
    def dependency():
        with lock as hold:
            yield hold

    paused = dependency()
    first = contextvars.copy_context().run(paused.__enter__)
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: (queue_reaches("job", 2), paused.__exit__(*[None] * 3)))
        with lock as second:
            assert second.fence > first.fence


@pytest.mark.parametrize("kind", EXCLUSIVE)
def test_a_loop_cannot_be_blocked_for_its_own_task(kind):
    lock = kind("job")

    async def blocks():
        with pytest.raises(fairlock.Deadlock):
            lock.acquire()

    async def waits():
        async with lock:
            return "served"

    async def main():
        async with lock:
            await asyncio.create_task(blocks())
            waiter = asyncio.create_task(waits())
            await asyncio.wait([waiter], timeout=0.02)
        return await waiter

    assert asyncio.run(main()) == "served"


@pytest.mark.parametrize(
    "make", [*EXCLUSIVE, lambda name: fairlock.Semaphore(name, 2, take=2)]
)
def test_a_loop_cannot_be_blocked_behind_its_own_waiter(make):
    lock = make("job")

    async def waits():
        async with lock:
            return "served"

    async def main(hold):
        waiter = asyncio.create_task(waits())
        await asyncio.sleep(0)
        with pytest.raises(fairlock.Deadlock):
            lock.acquire()
        hold.release()
        return await waiter

    with ThreadPoolExecutor(1) as other:
        assert asyncio.run(main(other.submit(lock.acquire).result())) == "served"


@pytest.mark.parametrize("kind", EXCLUSIVE)
@pytest.mark.unix
def test_a_signals_handler_cannot_wait_behind_the_code_that_it_stops(kind):
    script = f"""
        lock = fairlock.{kind.__name__}(name)
        def save_state(*_):
            try:
                lock.acquire()
            except fairlock.Deadlock:
                sys.exit("refused")
        signal.signal(signal.SIGTERM, save_state)
        lock.acquire()
    """
    with kind("job"), program(script) as waiter:
        eventually(lambda: waiters_of_files() or len(fairlock.queue("job")) == 2)
        waiter.terminate()
        assert finish(waiter) == (1, "", "refused\n")


GATE = "FenceGate(name).admit(1)"


@pytest.mark.parametrize("made", [f"{k.__name__}(name)" for k in EXCLUSIVE] + [GATE])
def test_a_signals_handler_is_served_or_refused_at_each_step_of_a_block(made):
    script = f"""
        import itertools
        lock = fairlock.{made}
        outcomes = set()

        def save_state(*_):
            try:
                with lock:
                    outcomes.add("served")
            except fairlock.Deadlock:
                outcomes.add("refused")

        # Python runs a handler as a function begins, and after a native call.
        def interrupt(frame, event, argument):
            if event in ("call", "c_return") and next(steps) >= first_step:
                save_state()

        for first_step in itertools.count():
            steps = itertools.count()
            sys.setprofile(interrupt)
            with lock:
                pass
            sys.setprofile(None)
            if next(steps) <= first_step:
                break
        print(*sorted(outcomes))
    """
    assert output_of(script) == "refused served\n"


ACQUIRE = 'export $(fairlock acquire "$name" --pid $$)'
INSIDE = """
import asyncio, sys, fairlock
lock = fairlock.Lock(sys.argv[1])
for wait in lock.acquire, lambda: asyncio.run(lock.acquire_async()):
    try:
        wait().release()
        print("served")
    except fairlock.Deadlock:
        print("refused")
"""


@pytest.mark.linux
@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ('fairlock run "$name" "$@"', "refused"),
        ('fairlock run "$name" fairlock run "$name-2" "$@"', "refused"),
        ('fairlock run "$name-2" --also "$name" "$@"', "refused"),
        (f'{ACQUIRE}; fairlock run "$name-2" "$@"; fairlock release', "refused"),
        ('fairlock run "$name-2" "$@"', "served"),
        ('fairlock run --url "$PWD/other" "$name" "$@"', "served"),
    ],
)
def test_a_program_cannot_wait_for_its_own_wrapper(everywhere, name, script, outcome):
    if "--url" in script:
        script = script.replace('"$@"', f"env FAIRLOCK_URL='{everywhere}' \"$@\"")
    argv = ["sh", "-c", f"name={name}; {script}", "sh", sys.executable, "-c", INSIDE]
    assert subprocess.check_output([*argv, name], text=True).split() == [outcome] * 2


@pytest.mark.parametrize("inner", [[], ["fairlock", "run", "other"]])
def test_nor_for_one_that_no_shell_has_started(inner):
    argv = ["fairlock", "run", "job", *inner, sys.executable, "-c", INSIDE, "job"]
    assert subprocess.check_output(argv, text=True).split() == ["refused"] * 2


def test_under_a_wrapper_of_another_lock_a_busy_one_is_waited_for():
    argv = ["fairlock", "run", "other", sys.executable, "-c", INSIDE, "job"]
    hold = fairlock.Lock("job").acquire()
    with running(*argv) as job:
        # Its first ticket is that of a try.
        def waits():
            first = fairlock.queue("job")[1:]
            return (
                first and not hold.wait_lost(0.1) and fairlock.queue("job")[1:] == first
            )

        eventually(waits)
        hold.release()
        assert finish(job) == (0, "served\nserved\n", "")
