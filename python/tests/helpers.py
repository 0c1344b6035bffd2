import asyncio
import contextlib
import os
import subprocess
import sys
import textwrap
import time

import fairlock

TRIES = 5


def eventually(check):
    """pytest's own timeout ends a wait that is in vain."""
    while not check():
        time.sleep(0.005)


def answered(request):
    """Tries again if a server that other tests share stalls past a short timeout."""
    for _ in range(TRIES - 1):
        with contextlib.suppress(fairlock.Unreachable):
            return request()
    return request()


async def answered_async(request):
    for _ in range(TRIES - 1):
        with contextlib.suppress(fairlock.Unreachable):
            return await request()
    return await request()


def queue_reaches(name, length):
    eventually(lambda: len(fairlock.queue(name)) == length)


def waiters_of_files():
    return sum(len(queue) for queue in fairlock.queues("fairlock.flock").values())


def visit(lock, place="inside"):
    """Fails if anyone else is in the same place."""
    with lock:
        os.mkdir(place)
        time.sleep(0.001)
        os.rmdir(place)


@contextlib.contextmanager
def running(*argv):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(argv, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def program(text, name="job"):
    """Another interpreter, which has `fairlock` and `name`."""
    start = (
        "import signal, sys, fairlock; name = sys.argv[1]\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    )
    return running(sys.executable, "-uc", start + textwrap.dedent(text), name)


def finish(process):
    output, errors = process.communicate()
    return process.returncode, output, errors


# Each has one holder at a time, and takes the options that all of them know.
EXCLUSIVE = [fairlock.Lock, fairlock.ReentrantLock, fairlock.FileLock]
REENTRANT = [fairlock.ReentrantLock, fairlock.FileLock]


def is_free(kind, name="job"):
    """Whether a newcomer gets the lock at once."""
    try:
        kind(name).acquire(blocking=False).release()
    except fairlock.Timeout:
        return False
    return True


def output_of(text, name="job"):
    """What a `program` prints. It must end well, and complain of nothing."""
    with program(text, name) as process:
        code, output, errors = finish(process)
    assert (code, errors) == (0, ""), errors
    return output


class CancelledAt:
    """Awaits a coroutine, and cancels the task when that is to pause for the nth time."""

    def __init__(self, pauses, coroutine):
        self.pauses, self.coroutine = pauses, coroutine

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        waited_for = self.coroutine.send(None)
        self.pauses -= 1
        if self.pauses == 0:
            asyncio.current_task().cancel()
        return waited_for

    def throw(self, error, *_):
        return self.coroutine.throw(error)
