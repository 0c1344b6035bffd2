"""The same programs under filelock and under fairlock have the same outcome."""

import asyncio
import contextlib
import gc
import os
import pickle
import random
import stat
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fairlock
import filelock
import pytest
from outside import is_locked

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def unix_program(function):
    PROGRAMS.append(pytest.param(function, marks=pytest.mark.unix))
    return function


def outcome(function, *arguments, **options):
    """Of an error, what an `except` can tell. Its wording and our own bases differ."""
    try:
        function(*arguments, **options)
    except Exception as error:  # noqa: BLE001
        built_in = [kind for kind in type(error).mro() if kind.__module__ == "builtins"]
        most_exact = next(kind for kind in built_in if kind is not Exception)
        return most_exact, getattr(error, "errno", None)
    return None


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as other:
        return other.submit(function, *arguments).result()


def visit(lock):
    with lock:
        pass


@program
def attributes(module):
    names = [
        "lock_file",
        "timeout",
        "blocking",
        "mode",
        "has_explicit_mode",
        "poll_interval",
    ]
    names += ["is_singleton", "is_locked", "lock_counter", "lifetime", "on_acquired"]
    for kind in module.FileLock, module.AsyncFileLock:
        plain = kind(Path("file"))
        given = kind("file", 3, 0o660, False, blocking=False, poll_interval=1)
        for lock in plain, given:
            yield [getattr(lock, name) for name in names], lock.is_thread_local()
        yield isinstance(plain, module.FileLock), os.listdir()


@program
def settings_that_change(module):
    lock = module.FileLock("file")
    with module.FileLock("file"):
        lock.timeout = 0.01
        yield lock.timeout, outcome(lock.acquire)
        lock.timeout = -1
        lock.blocking = False
        yield outcome(lock.acquire), outcome(lock.acquire, 5)


@program
def bad_arguments(module):
    for options in (
        {"mode": "644"},
        {"mode": 0o400},
        {"mode": 0o4755},
        {"poll_interval": -1},
        {"misspelt": 1},
    ):
        yield outcome(module.FileLock, "file", **options)
    yield outcome(module.FileLock("file").acquire, float("nan"))


@program
def options_that_change_nothing(module):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        lock = module.FileLock(
            "file",
            lifetime=1,
            context_error_policy="group",
            close_error_policy="raise",
            fallback_to_soft=False,
            preserve_lock_file=True,
        )
    visit(lock)
    yield [one.category for one in warned], lock.lifetime, os.listdir()


@unix_program
def modes(module):
    umask = os.umask(0o027)
    try:
        Path("old").touch(0o600)
        visit(module.FileLock("plain"))
        visit(module.FileLock("group", mode=0o664))
        visit(module.FileLock("old", mode=0o666))
    finally:
        os.umask(umask)
    yield {name: stat.S_IMODE(os.stat(name).st_mode) for name in os.listdir()}


@unix_program
def paths(module):
    os.mkdir("directory")
    Path("plain").write_text("kept")
    os.symlink("nowhere", "dangling")
    os.symlink("plain", "link")
    os.symlink("directory", "linked")
    for path in [
        *["", ".", "directory", "directory/", "new/", "plain", "dangling", "link"],
        *[
            "plain/file",
            "plain/deeper/file",
            "a/b/file",
            "linked/file",
            "dangling/file",
        ],
        *["x" * 300, "nul\0", "naïve \n", os.fsdecode(b"\xff"), "/proc/no/file"],
    ]:
        yield path, outcome(lambda path=path: visit(module.FileLock(path)))
    yield sorted(map(str, Path().rglob("*"))), Path("plain").read_text()


@unix_program
def a_deleted_working_directory(module):
    path = os.path.abspath("file")
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir("../gone")
    with module.FileLock(path):
        yield is_locked(path)
    yield outcome(lambda: visit(module.FileLock("file")))


@unix_program
def errors(module):
    with module.FileLock("file"), pytest.raises(module.Timeout) as busy:
        module.FileLock("file").acquire(timeout=0)
    for error in busy.value, module.Timeout("given"):
        yield pickle.loads(pickle.dumps(error)).lock_file, isinstance(error, OSError)
    with pytest.raises(IsADirectoryError) as directory:
        module.FileLock(os.getcwd()).acquire()
    again = pickle.loads(pickle.dumps(directory.value))
    yield type(again).__name__, again.errno, again.filename == os.getcwd()


@program
def two_objects_in_one_thread(module):
    first, second = module.FileLock("file"), module.FileLock("./file")
    with first:
        yield outcome(second.acquire), outcome(second.acquire, 0.01)
    first.acquire()
    yield outcome(second.acquire), second.lock_counter
    first.release()


@program
def the_proxy(module):
    lock = module.FileLock("file")
    proxy = lock.acquire()
    yield proxy.lock is lock, isinstance(proxy, module.AcquireReturnProxy)
    with proxy as given:
        yield given is lock, lock.lock_counter
        lock.release()
        yield is_locked()
        lock.acquire()
    yield is_locked()


@program
def a_decorator(module):
    lock = module.FileLock("file")

    @lock
    def count(depth):
        return count(depth - 1) if depth else lock.lock_counter

    yield count(2), count.__name__, is_locked()


@program
def singletons(module):
    class Own(module.FileLock):
        made = 0

        def __init__(self, *arguments, **options):
            Own.made += 1
            super().__init__(*arguments, **options)

    first = module.FileLock("file", is_singleton=True)
    for path in "file", "./file", Path("file").absolute(), "other":
        yield module.FileLock(path, is_singleton=True) is first
    yield module.FileLock("file") is first
    yield module.FileLock(lock_file="file", timeout=-1, is_singleton=True) is first
    for options in {"timeout": 1}, {"mode": 0o600}, {"blocking": False}:
        yield outcome(module.FileLock, "file", is_singleton=True, **options)
    own = [Own("file", is_singleton=True) for _ in range(2)]
    yield own[0] is own[1], own[0] is first, Own.made
    with first, module.FileLock("file", is_singleton=True):
        yield first.lock_counter
    del first
    gc.collect()
    yield module.FileLock("file", 7, is_singleton=True).timeout


@program
def a_subclass_with_its_own_arguments(module):
    class Cache(module.FileLock):
        def __init__(self, lock_file, *arguments, note=None, **options):
            options["mode"] = 0o666
            super().__init__(f"{lock_file}.lock", *arguments, **options)
            self.note = note

    with Cache("model", note="mine") as lock:
        yield lock.note, lock.lock_file, lock.mode, is_locked("model.lock")


@program
def a_subclass_with_its_own_methods(module):
    calls = []

    class Logged(module.FileLock):
        def acquire(self, *arguments, **options):
            calls.append("acquire")
            return super().acquire(*arguments, **options)

        def release(self, force=False):
            calls.append(("release", self.lock_counter))
            super().release(force)

    class Entered(module.FileLock):
        def __enter__(self):
            calls.append("enter")
            return super().__enter__()

    for lock in Logged("file"), Entered("file"):
        with lock, lock, lock.acquire():
            yield lock.lock_counter, is_locked()
        yield list(calls), is_locked()


@program
def a_subclass_that_skips_a_busy_lock(module):
    class SkipIfBusy(module.FileLock):
        def __enter__(self):
            return outcome(super().__enter__) is None

    def skip():
        with lock as has_it:
            return has_it

    lock = SkipIfBusy("file", timeout=0)
    with lock as has_it:
        yield has_it, on_another_thread(skip), is_locked()
    yield is_locked()


@program
def a_lock_for_all_threads(module):
    lock = module.FileLock("file", thread_local=False)
    lock.acquire()
    yield on_another_thread(lambda: (lock.acquire(0), lock.lock_counter)[1])
    on_another_thread(lock.release, True)
    yield lock.is_locked, is_locked()
    on_another_thread(lock.acquire)
    with lock:
        on_another_thread(lock.release)
    yield is_locked()
    both = threading.Barrier(2)

    def meet():
        with lock:
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        with module.FileLock("file"):
            meetings = [pool.submit(meet) for _ in range(2)]
        yield [meeting.result() for meeting in meetings], is_locked()


@unix_program
def callbacks(module):
    def write(descriptor):
        os.write(descriptor, b"pid")

    lock = module.FileLock("file", on_acquired=write)
    with lock, lock:
        yield Path("file").read_text()
        answers = iter([False, True])
        other = module.FileLock("file", 60, poll_interval=0.001)
        yield outcome(other.acquire, cancel_check=answers.__next__), list(answers)
    failing = module.FileLock("file", on_acquired=lambda _: 1 / 0)
    yield outcome(failing.acquire), failing.is_locked, is_locked()


@program
def the_async_class(module):
    seen = []

    class Logged(module.AsyncFileLock):
        async def release(self, force=False):
            seen.append("release")
            await super().release(force)

    async def main(lock):
        async with lock as given, await lock.acquire(timeout=1) as again:
            seen.append((given is again is lock, lock.lock_counter, is_locked()))
            other = module.AsyncFileLock("file", poll_interval=0.001)
            with pytest.raises(RuntimeError, match="Deadlock"):
                await other.acquire()
            for options in {"timeout": 0.01}, {"timeout": 9, "cancel_check": object}:
                with pytest.raises(module.Timeout) as busy:
                    await other.acquire(**options)
                seen.append(busy.value.lock_file)
        await asyncio.wait_for(lock.acquire(), 60)
        await lock.acquire()
        await lock.release(force=True)
        seen.append((lock.is_locked, is_locked(), outcome(visit, lock)))

    for kind in module.AsyncFileLock, Logged:
        asyncio.run(main(kind("file")))
        yield list(seen)


def run_under_both(steps, tmp_path):
    outcomes = []
    for module in filelock, fairlock:
        os.mkdir(tmp_path / module.__name__)
        os.chdir(tmp_path / module.__name__)
        outcomes.append(list(steps(module)))
    return outcomes


@pytest.mark.parametrize("steps", PROGRAMS)
def test_a_program_has_the_same_outcome(steps, tmp_path):
    theirs, ours = run_under_both(steps, tmp_path)
    assert ours == theirs and ours


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_has_the_same_outcome(seed, tmp_path):
    def steps(module):
        choices = random.Random(seed)
        locks = [module.FileLock("file", 0, thread_local=n > 0) for n in range(3)]

        def block(lock):
            with lock:
                return lock.lock_counter

        moves = [
            lambda lock: lock.acquire(),
            lambda lock: lock.acquire(timeout=0.001),
            lambda lock: lock.release(),
            lambda lock: lock.release(force=True),
            block,
        ]
        with contextlib.ExitStack() as stack:
            threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(2)]
            for _ in range(100):
                thread, move, lock = map(choices.choice, (threads, moves, locks))
                ending = thread.submit(outcome, move, lock).result()
                counts = thread.submit(lambda: [one.lock_counter for one in locks])
                yield ending, counts.result(), is_locked()
            for thread in threads:
                for lock in locks:
                    thread.submit(lock.release, True).result()

    theirs, ours = run_under_both(steps, tmp_path)
    assert ours == theirs
