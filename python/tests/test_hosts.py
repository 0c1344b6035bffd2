"""Greenlets, trio, anyio and notebooks."""

import contextlib
import os
import sys
import textwrap

import fairlock
import pytest
from helpers import EXCLUSIVE, is_free, output_of, waiters_of_files

GREEN = {
    "gevent": """
        import gevent.monkey; gevent.monkey.patch_all()
        from gevent import Timeout, sleep, spawn
        join = gevent.Greenlet.get
    """,
    "gevent unpatched": """
        from gevent import Greenlet, Timeout, sleep, spawn
        join = Greenlet.get
    """,
    "eventlet": """
        import warnings; warnings.simplefilter("ignore")
        import eventlet; eventlet.monkey_patch()
        from eventlet import Timeout, sleep, spawn
        join = eventlet.greenthread.GreenThread.wait
    """,
}

TURNS = """
import os
lock = fairlock.{kind}(name)
def visit(number):
    with lock:
        os.mkdir("inside")
        sleep(0.005)
        os.rmdir("inside")
    return number
def give_up():
    with Timeout(0.01, False), lock:
        print("it was free")
def main():
    with lock:
        visitors = [spawn(visit, number) for number in range(20)]
        join(spawn(give_up))
    return sum(map(join, visitors))
print(join(spawn(main)))
"""


@pytest.mark.parametrize("kind", EXCLUSIVE)
@pytest.mark.parametrize("host", GREEN)
def test_greenlets_take_turns(host, kind):
    pytest.importorskip("greenlet")
    script = textwrap.dedent(GREEN[host]) + TURNS.format(kind=kind.__name__)
    assert output_of(script) == "190\n"


def test_greenlets_take_turns_on_a_service(on_services, name):
    script = textwrap.dedent(GREEN["gevent"]) + TURNS.format(kind="Lock")
    assert output_of(script, name) == "190\n"


@pytest.mark.parametrize("host", ["gevent", "eventlet"])
def test_the_main_greenlet_lets_others_run_while_it_waits(host):
    pytest.importorskip("greenlet")
    script = """
        lock = fairlock.Lock(name)
        hold = join(spawn(lock.acquire))
        print(hold.wait_lost(0.01))
        spawn(hold.release)
        with lock:
            print(hold.is_held)
    """
    script = textwrap.dedent(GREEN[host]) + textwrap.dedent(script)
    assert output_of(script) == "False\nFalse\n"


@pytest.mark.parametrize("kind", [*EXCLUSIVE, fairlock.AsyncFileLock])
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_tasks_of_anyio_take_turns(backend, kind):
    anyio = pytest.importorskip("anyio")
    lock, served = kind("job"), []

    async def visit(number):
        async with lock:
            os.mkdir("inside")
            await anyio.sleep(0.001)
            os.rmdir("inside")
            served.append(number)

    async def give_up(done):
        with anyio.move_on_after(0.02):
            await visit(-1)
        done.set()

    async def main():
        async with anyio.create_task_group() as tasks, lock:
            for number in range(20):
                tasks.start_soon(visit, number)
            tasks.start_soon(give_up, done := anyio.Event())
            await done.wait()

    anyio.run(main, backend=backend)
    assert sorted(served) == list(range(20))
    assert fairlock.queue("job") == [] and not waiters_of_files()


@pytest.mark.parametrize("kind", EXCLUSIVE)
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_loop_of_blocks_on_a_free_lock_lets_other_tasks_run(backend, kind):
    anyio = pytest.importorskip("anyio")
    lock = kind("job")

    async def main():
        with anyio.move_on_after(0.02) as scope:
            while True:
                async with lock:
                    pass
        return scope.cancelled_caught

    assert anyio.run(main, backend=backend)
    kind("job").acquire(timeout=30).release()


def test_a_cancelled_block_of_trio_releases(everywhere, name):
    trio = pytest.importorskip("trio")

    async def main():
        with trio.CancelScope() as scope:
            async with fairlock.Lock(name, record=True):
                scope.cancel()
                await trio.sleep_forever()
        async with fairlock.Lock(name, record=True) as hold:
            return hold.previous

    assert trio.run(main) == "interrupted"


@contextlib.contextmanager
def notebook():
    """Gives a function that runs a cell, and returns the name of its error."""
    managers = pytest.importorskip("jupyter_client.manager")
    kernel = managers.KernelManager(transport="ipc", connection_file="kernel.json")
    kernel.start_kernel(env={**os.environ, "IPYTHONDIR": os.getcwd()})
    client = kernel.client()
    client.start_channels()
    try:
        client.wait_for_ready()

        def run(cell):
            # Otherwise the kernel skips the cells that follow an error closely.
            reply = client.execute(cell, stop_on_error=False, reply=True)
            return reply["content"].get("ename")

        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="each cell has its own context")
@pytest.mark.linux
def test_a_notebooks_cells_are_one_caller():
    with notebook() as run:
        assert run("import fairlock") is None
        for kind in EXCLUSIVE:
            assert run(f"lock = fairlock.{kind.__name__}('job')") is None
            assert run("lock.acquire()") is None
            refusal = "Deadlock" if kind is fairlock.Lock else None
            assert run("with lock: pass") == refusal
            assert not is_free(kind)
            assert run("lock.release()") is None
            assert is_free(kind)

            # A cell that awaits is a task of its own.
            assert run("hold = await lock.acquire_async()") is None
            assert run("with lock: pass") == "Deadlock"
            assert not is_free(kind)
            assert run("hold.release()") is None
            assert is_free(kind)
