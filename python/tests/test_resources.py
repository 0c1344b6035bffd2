"""Threads and descriptors: none for what nobody uses, and few for many waiters."""

import textwrap

import pytest
from helpers import output_of

COUNTING = """
import os, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
def in_use():
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
at_first = in_use()
"""


def counted(script, name="job"):
    return output_of(COUNTING + textwrap.dedent(script), name)


def test_making_a_lock_opens_nothing(everywhere):
    script = """
        locks = [
            fairlock.Lock(name), fairlock.Pool(name, [1, 2]), fairlock.RWLock(name).read(),
            fairlock.Election(name), fairlock.FileLock("new/file"),
        ]
        repr(locks)
        print(in_use() == at_first, os.listdir())
    """
    assert counted(script) == "True []\n"


def test_locks_in_400_directories_leave_nothing_open():
    script = """
        locks = [fairlock.Lock(name, f"./{number}") for number in range(400)]
        for lock in locks:
            with lock:
                pass
        while in_use() != at_first:
            time.sleep(0.05)
        with locks[0] as hold:
            print(hold.is_held)
    """
    assert counted(script) == "True\n"


def test_the_queues_of_files_in_400_directories_are_closed():
    script = """
        kept = []
        for number in range(400):
            os.environ["FAIRLOCK_URL"] = f"./{number}"
            kept.append(fairlock.FileLock("file"))
            with fairlock.FileLock("file"):
                try:
                    kept[-1].acquire(timeout=0.001)
                except fairlock.Timeout:
                    continue
            print("it was free")
    """
    assert counted(script) == ""


def test_a_connection_lasts_through_a_hold_and_no_longer(on_services, name):
    script = """
        import contextlib
        def sockets():
            inodes = set()
            for number in os.listdir("/proc/self/fd"):
                with contextlib.suppress(FileNotFoundError):
                    inodes.add(os.readlink(f"/proc/self/fd/{number}")[8:-1])
            with open("/proc/net/tcp") as table:
                return sum(line.split()[9] in inodes for line in table)
        lock = fairlock.Lock(name)
        with lock as hold:
            print(hold.wait_lost(5), sockets() > 0)
        while sockets():
            time.sleep(0.05)
        with lock as again:
            print(again.fence > hold.fence)
    """
    assert counted(script, name) == "False True\nTrue\n"


@pytest.mark.parametrize("lock", ["shared", "fairlock.FileLock('file')"])
def test_1200_tasks_wait_for_one_file(lock):
    script = f"""
        import asyncio
        shared, served = fairlock.FileLock("file"), []
        async def visit(number):
            async with {lock}:
                os.mkdir("inside")
                await asyncio.sleep(0)
                os.rmdir("inside")
                served.append(number)
        async def main():
            await asyncio.gather(*map(visit, range(1200)))
        asyncio.run(main())
        print(sorted(served) == list(range(1200)))
    """
    assert counted(script) == "True\n"


@pytest.mark.parametrize("detaches", [False, True])
def test_a_lock_works_after_all_descriptors_are_closed(everywhere, name, detaches):
    pytest.importorskip("daemon")
    script = f"""
        import daemon
        lock = fairlock.Lock(name)
        if {detaches}:
            lock.acquire().release()
        streams = dict(stdout=sys.stdout, stderr=sys.stderr)
        with daemon.DaemonContext(detach_process={detaches}, **streams), lock as hold:
            print(hold.is_held)
    """
    assert counted(script, name) == "True\n"


def test_a_fork_that_runs_none_of_pythons_hooks_gets_its_own_client(everywhere, name):
    script = """
        import ctypes
        lock = fairlock.ReentrantLock(name)
        has_tried, tell = os.pipe()
        with lock as parents:
            if not (child := ctypes.PyDLL(None).fork()):
                print(parents.is_held, lock.try_acquire())
                os.write(tell, b".")
                with lock as hold:
                    print(hold.fence > parents.fence)
                os._exit(0)
            os.read(has_tried, 1)
        os.waitpid(child, 0)
    """
    assert counted(script, name) == "False None\nTrue\n"
