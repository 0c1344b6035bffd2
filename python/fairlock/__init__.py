"""Fair, fenced locks for threads, tasks, processes and machines.

    with fairlock.Lock("deploy/api", timeout=60) as hold:
        deploy(hold.fence)

Contenders are served in order of arrival. The locks live in a local directory,
PostgreSQL, ZooKeeper or etcd, and are those of the `fairlock` command.
"""

from . import _native
from ._errors import (
    AlreadyDone,
    Conflict,
    Deadlock,
    Denied,
    Error,
    InvalidInput,
    LockLost,
    NotHeld,
    Revoked,
    StaleFence,
    Superseded,
    Timeout,
    Unreachable,
)
from ._fence import FenceGate
from ._file_holds import FileHold
from ._files import AsyncFileLock, FileLock
from ._hold import Hold
from ._locks import Election, Lock, Pool, ReentrantLock, RWLock, Semaphore
from ._named import NamedLock
from ._queues import Revocation, Ticket, is_current, queue, queues, revoke
from ._records import (
    RecordedHold,
    clear_history,
    forget,
    highest_rank,
    history,
    is_done,
    last_success,
    recorded_names,
)
from ._reservations import Reservation, lift

__version__: str = _native.VERSION

# What filelock calls them.
AcquireReturnProxy = FileHold
AsyncAcquireReturnProxy = FileHold
BaseFileLock = FileLock
UnixFileLock = FileLock
WindowsFileLock = FileLock
BaseAsyncFileLock = AsyncFileLock
AsyncUnixFileLock = AsyncFileLock
AsyncWindowsFileLock = AsyncFileLock

__all__ = [
    "AcquireReturnProxy",
    "AlreadyDone",
    "AsyncAcquireReturnProxy",
    "AsyncFileLock",
    "AsyncUnixFileLock",
    "AsyncWindowsFileLock",
    "BaseAsyncFileLock",
    "BaseFileLock",
    "Conflict",
    "Deadlock",
    "Denied",
    "Election",
    "Error",
    "FenceGate",
    "FileHold",
    "FileLock",
    "Hold",
    "InvalidInput",
    "Lock",
    "LockLost",
    "NamedLock",
    "NotHeld",
    "Pool",
    "RWLock",
    "RecordedHold",
    "ReentrantLock",
    "Reservation",
    "Revocation",
    "Revoked",
    "Semaphore",
    "StaleFence",
    "Superseded",
    "Ticket",
    "Timeout",
    "UnixFileLock",
    "Unreachable",
    "WindowsFileLock",
    "clear_history",
    "forget",
    "highest_rank",
    "history",
    "is_current",
    "is_done",
    "last_success",
    "lift",
    "queue",
    "queues",
    "recorded_names",
    "revoke",
]
