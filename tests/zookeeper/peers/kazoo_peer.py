"""kazoo's locks, driven by lines of "CONTENDER VERB ARGUMENT..." on standard input.

A finished order is reported as "CONTENDER VERB".
"""

import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from kazoo.client import KazooClient

KINDS = {"mutex": "Lock", "read": "ReadLock", "write": "WriteLock"}


def count(lock: Any, file: Path, times: int) -> None:
    """Add to the number in a file, slowly enough that a second holder would lose a count."""
    for _ in range(times):
        with lock:
            seen = int(file.read_text())
            time.sleep(0.001)
            file.write_text(str(seen + 1))


def obey(client: Any, locks: dict[str, Any], order: list[str]) -> None:
    name, verb, *arguments = order
    if verb == "release":
        locks.pop(name).release()
    else:
        kind, path, *rest = arguments
        locks[name] = getattr(client, KINDS[kind])(path, identifier=name)
        if verb == "count":
            count(locks[name], Path(rest[0]), int(rest[1]))
        else:
            locks[name].acquire()
    os.write(sys.stdout.fileno(), f"{name} {verb}\n".encode())


def exit_on_failure(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    threading.excepthook = exit_on_failure
    client = KazooClient(hosts=sys.argv[1], timeout=120)
    client.start(timeout=60)
    locks: dict[str, Any] = {}
    for line in sys.stdin:
        arguments = (client, locks, line.split())
        threading.Thread(target=obey, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main()
