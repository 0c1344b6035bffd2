"""One queue with the command, kazoo and filelock."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import fairlock
import filelock
import pytest
from helpers import eventually, finish, queue_reaches, running, visit, waiters_of_files
from kazoo.client import KazooClient


def test_the_package_carries_the_real_command():
    shown = subprocess.check_output(["fairlock", "--version"], text=True)
    assert shown.split()[1] == fairlock.__version__ == version("fairlock")
    path = shutil.which("fairlock", path=os.environ["PATH"].split(os.pathsep)[0])
    with open(path, "rb") as binary:
        assert binary.read(4).startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ"))


def test_the_command_stands_in_the_same_queue(everywhere, name):
    hold = fairlock.Lock(name, record=True).acquire()
    job = "from os import environ as e; print(e['FAIRLOCK_FENCE'], e['FAIRLOCK_PREVIOUS'])"
    job = [sys.executable, "-uc", f"{job}; import sys; sys.stdin.read()"]
    with running("fairlock", "run", "--record", name, *job) as run:
        queue_reaches(name, 2)
        hold.release()
        fence, previous = run.stdout.readline().split()
        assert int(fence) > hold.fence and previous == "ok"
        with pytest.raises(fairlock.Timeout):
            fairlock.Lock(name).acquire(blocking=False)
        assert finish(run) == (0, "", "")


def test_kazoo_stands_in_the_same_queue(on_zookeeper, name):
    hosts, root = on_zookeeper.removeprefix("zk://").split("/", 1)
    client = KazooClient(hosts)
    client.start()
    try:
        ours = fairlock.Lock(name, f"{on_zookeeper}?dialect=kazoo")
        theirs = [client.Lock(f"/{root}/{name}") for _ in range(15)]
        with ours:
            assert not theirs[0].acquire(blocking=False)
        with theirs[0], pytest.raises(fairlock.Timeout):
            ours.acquire(blocking=False)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(visit, [lock for one in theirs for lock in (one, ours)]))
    finally:
        client.stop()
        client.close()


@pytest.mark.parametrize("module", [filelock, fairlock])
def test_filelocks_common_surface(module):
    lock = module.FileLock("new/directory/file", timeout=-1)
    other = module.FileLock(lock.lock_file, blocking=False)
    assert (lock.lock_file, lock.timeout) == ("new/directory/file", -1)
    with lock as same, lock.acquire(timeout=1, poll_interval=0.01) as again:
        assert same is again is lock and lock.is_locked and lock.lock_counter == 2
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(lambda: lock.is_locked).result()
            for busy in pool.submit(other.acquire), pool.submit(lock.acquire, 0.05):
                assert isinstance(busy.exception(), module.Timeout)
                assert busy.exception().lock_file == lock.lock_file
        lock.release(force=True)
        assert not lock.is_locked
        with other:
            assert other.is_locked
    lock.release()


class Unlinking:
    """A lock that removes its file as it leaves, as some versions of filelock do."""

    def __enter__(self):
        import fcntl

        while True:
            self.file = os.open("file", os.O_CREAT | os.O_RDWR)
            fcntl.flock(self.file, fcntl.LOCK_EX)
            if os.fstat(self.file).st_nlink:
                return
            os.close(self.file)

    def __exit__(self, *_):
        os.unlink("file")
        os.close(self.file)


@pytest.mark.parametrize(
    "theirs",
    [
        lambda: filelock.FileLock("file", poll_interval=0.001),
        pytest.param(Unlinking, marks=pytest.mark.unix),
    ],
)
def test_users_of_other_file_locks_are_excluded(theirs):
    ours = fairlock.FileLock("file")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, [lock for _ in range(60) for lock in (theirs(), ours)]))


def test_a_file_lock_and_the_command_exclude_each_other():
    job = [sys.executable, "-uc", "print('holding'); input()"]
    with fairlock.FileLock("file"):
        assert subprocess.call(["fairlock", "flock", "-n", "file", *job]) == 1
    with running("fairlock", "flock", "file", *job) as command:
        assert command.stdout.readline() == "holding\n"
        for module in fairlock, filelock:
            with pytest.raises(module.Timeout):
                module.FileLock("file").acquire(blocking=False)


def test_a_directory_that_cannot_be_made_is_an_error_of_ours(tmp_path):
    (tmp_path / "script").touch()
    lock = fairlock.FileLock("script/file")
    with pytest.raises(fairlock.Error, match=r"directory: .*exists.*script"):
        lock.acquire()
    (tmp_path / "script").unlink()
    with lock:
        assert lock.lock_counter == 1


def test_waiters_for_a_file_are_served_in_order():
    served = []

    def work(number):
        with fairlock.FileLock("file"):
            served.append(number)

    with ThreadPoolExecutor(6) as pool, filelock.FileLock("file"):
        for number in range(6):
            pool.submit(work, number)
            eventually(lambda ahead=number: waiters_of_files() > ahead)
    assert served == list(range(6))
