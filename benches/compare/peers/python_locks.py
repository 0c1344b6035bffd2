"""One turn of a Python lock, with a process for each contender.

Arguments: KIND ADDRESS PATH PROCESSES WORK SECONDS. It prints the grants a second and
the longest wait in seconds, and fails if two holds overlapped.
"""

import multiprocessing
import os
import sys
from contextlib import AbstractContextManager
from itertools import pairwise
from time import monotonic, sleep

import fairlock
import fasteners
import filelock
from kazoo.client import KazooClient

KIND, ADDRESS, PATH = sys.argv[1:4]
PROCESSES, WORK, SECONDS = int(sys.argv[4]), float(sys.argv[5]), float(sys.argv[6])

context = multiprocessing.get_context("fork")
ready = context.Barrier(PROCESSES)


def make() -> AbstractContextManager[object]:
    if KIND == "Lock":
        return fairlock.Lock(os.path.basename(PATH), ADDRESS)
    if KIND == "FileLock":
        return fairlock.FileLock(PATH)
    if KIND == "filelock":
        return filelock.FileLock(PATH)
    lock: AbstractContextManager[object]
    if KIND == "fasteners":
        lock = fasteners.InterProcessLock(PATH)
    else:
        client = KazooClient(ADDRESS)
        client.start()
        lock = client.Lock(PATH)
    return lock


def contend(_: int) -> list[tuple[float, float, float]]:
    """When each hold was asked for, granted and given up."""
    lock, holds = make(), []
    with lock:
        pass
    ready.wait()
    end = monotonic() + SECONDS
    while (asked := monotonic()) < end:
        with lock:
            granted = monotonic()
            if WORK:
                sleep(WORK)
            holds.append((asked, granted, monotonic()))
    return holds


def main() -> None:
    with context.Pool(PROCESSES) as pool:
        each = pool.map(contend, range(PROCESSES), chunksize=1)
    holds = sorted((hold for own in each for hold in own), key=lambda hold: hold[1])
    if any(later[1] < earlier[2] for earlier, later in pairwise(holds)):
        sys.exit(f"{KIND} had two holders at once")
    start = min(asked for asked, _, _ in holds)
    grants = sum(granted < start + SECONDS for _, granted, _ in holds)
    print(grants / SECONDS, max(granted - asked for asked, granted, _ in holds))


if __name__ == "__main__":
    main()
