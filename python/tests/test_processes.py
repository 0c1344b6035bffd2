"""Ctrl-C, exit, fork, spawn and the GIL."""

import multiprocessing
import os
import signal

import fairlock
import pytest
from helpers import (
    answered,
    eventually,
    finish,
    program,
    queue_reaches,
    visit,
    waiters_of_files,
)

WAITS = [
    "lock.acquire()",
    "import asyncio; asyncio.run(lock.acquire_async())",
]


def interrupted(wait):
    return f"""
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
            sys.stdin.read()
    """


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.unix
def test_ctrl_c_leaves_no_ticket(everywhere, name, wait):
    script = interrupted(f"lock = fairlock.Lock(name); {wait}")
    with fairlock.Lock(name), program(script, name) as waiter:
        queue_reaches(name, 2)
        waiter.send_signal(signal.SIGINT)
        assert waiter.stdout.readline() == "interrupted\n"
        queue_reaches(name, 1)
        assert finish(waiter) == (0, "", "")


@pytest.mark.unix
def test_an_uncaught_ctrl_c_leaves_no_ticket(everywhere, name):
    script = """
        lock = fairlock.Lock(name, ttl=300)
        lock.acquire()
        lock.acquire()
    """
    with program(script, name) as both:
        queue_reaches(name, 2)
        both.send_signal(signal.SIGINT)
        assert finish(both)[0] == -signal.SIGINT
    assert fairlock.queue(name) == []


def test_a_daemon_threads_hold_is_not_released_under_it(on_services, name):
    script = """
        import os, threading
        output, pipe = os.pipe()
        def work():
            fairlock.Lock(name, ttl=300).acquire()
            # It never returns. At exit Python would end a thread that wanted the GIL.
            os.write(pipe, bytes(1 << 22))
        threading.Thread(target=work, daemon=True).start()
        os.read(output, 1)
    """
    with program(script, name) as holder:
        assert finish(holder) == (0, "", "")
    assert len(fairlock.revoke(name, force=True)) == 1


@pytest.mark.unix
def test_ctrl_c_ends_the_wait_for_a_file():
    script = interrupted("fairlock.FileLock('file').acquire()")
    with fairlock.FileLock("file"), program(script) as waiter:
        eventually(waiters_of_files)
        waiter.send_signal(signal.SIGINT)
        assert waiter.stdout.readline() == "interrupted\n"
        eventually(lambda: not waiters_of_files())


def test_exit_releases_after_the_programs_own_handlers(everywhere, name):
    script = """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        hold = fairlock.Lock(name, ttl=300, record=True).acquire()
        import atexit; atexit.register(hold.check)
        threading.Thread(target=hold.wait_lost, daemon=True).start()
    """
    with program(script, name) as holder:
        assert finish(holder) == (0, "", "")
    with fairlock.Lock(name, record=True, timeout=0) as hold:
        assert hold.previous == "interrupted"


def test_exit_while_waiting_leaves_no_ticket(everywhere, name):
    script = """
        import threading
        for _ in range(3):
            threading.Thread(target=fairlock.Lock(name, ttl=300).acquire, daemon=True).start()
        sys.stdin.read()
    """
    with fairlock.Lock(name), program(script, name) as waiter:
        queue_reaches(name, 4)
        assert finish(waiter) == (0, "", "")
        assert len(fairlock.queue(name)) == 1


@pytest.mark.parametrize(
    "method", [pytest.param("fork", marks=pytest.mark.unix), "spawn"]
)
def test_a_pool_of_processes_takes_turns(everywhere, name, method):
    for lock in (fairlock.ReentrantLock(name), fairlock.FileLock("file")):
        with lock:
            # The workers begin while this process holds, and must not take that for theirs.
            pool = multiprocessing.get_context(method).Pool(2)
        with pool:
            assert pool.map(visit, [lock] * 12, chunksize=1) == [None] * 12


@pytest.mark.unix
def test_a_forked_child_has_no_share_in_a_hold(everywhere, name):
    script = """
        import os
        lock = fairlock.ReentrantLock(name)
        with lock as hold:
            if child := os.fork():
                os.waitpid(child, 0)
                print("parent", fairlock.is_current(name, hold.fence))
            else:
                try:
                    lock.acquire(blocking=False)
                except fairlock.Timeout:
                    print("child", hold.is_held)
                sys.exit()
    """
    with program(script, name) as parent:
        assert finish(parent)[:2] == (0, "child False\nparent True\n")


def test_a_held_gil_stops_no_heartbeat(on_services, name):
    script = """
        import ctypes
        with fairlock.Lock(name, ttl=4):
            print("up")
            ctypes.PyDLL("msvcrt" if sys.platform == "win32" else None).getchar()
    """
    with program(script, name) as holder:
        assert holder.stdout.readline() == "up\n"
        with pytest.raises(fairlock.Timeout):
            answered(lambda: fairlock.Lock(name).acquire(timeout=6))
        assert finish(holder) == (0, "", "")


@pytest.mark.unix
def test_a_stopped_holder_learns_of_its_loss(on_services, name):
    script = """
        with fairlock.Lock(name, ttl=2) as hold:
            print("up")
            sys.stdin.read()
            print(hold.is_held)
    """
    with program(script, name) as holder:
        assert holder.stdout.readline() == "up\n"
        os.kill(holder.pid, signal.SIGSTOP)
        with fairlock.Lock(name):
            os.kill(holder.pid, signal.SIGCONT)
            code, output, errors = finish(holder)
    assert (code, output) == (1, "False\n") and "LockLost" in errors
