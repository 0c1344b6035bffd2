"""An exception from a signal's handler leaves no lock held."""

import pytest
from helpers import output_of

# The exceptions are kept, with their frames, as an error tracker keeps them.
TRIALS = """
import random
class TimeLimit(Exception): pass
def time_is_up(*_): raise TimeLimit
signal.signal(signal.SIGALRM, time_is_up)
class Subclass(fairlock.FileLock):
    def acquire(self, *timeout): return super().acquire(*timeout)
lock, outsider, kept = {kind}(name), {kind}(name), []
decorated = lock(lambda: None)
def work():
    while True:
        {work}
times = random.Random(1)
for _ in range(400):
    try:
        signal.setitimer(signal.ITIMER_REAL, times.uniform(0.0002, 0.002))
        work()
    except TimeLimit as limit:
        kept.append(limit)
    outsider.acquire(20).release()
print(len(kept))
"""


@pytest.mark.parametrize("kind", ["Lock", "ReentrantLock", "FileLock"])
@pytest.mark.parametrize("work", ["with lock: pass", "decorated()"])
def test_a_block_is_never_left_open(kind, work):
    assert output_of(TRIALS.format(kind=f"fairlock.{kind}", work=work)) == "400\n"


@pytest.mark.parametrize("kind", ["ReentrantLock", "FileLock"])
def test_nor_is_a_nested_one(kind):
    script = TRIALS.format(kind=f"fairlock.{kind}", work="with lock, lock: pass")
    assert output_of(script) == "400\n"


def test_nor_that_of_a_subclass():
    assert output_of(TRIALS.format(kind="Subclass", work="with lock: pass")) == "400\n"


def test_nor_one_on_a_service(on_services, name):
    script = TRIALS.format(kind="fairlock.Lock", work="with lock: pass")
    assert output_of(script.replace("400", "100"), name) == "100\n"
