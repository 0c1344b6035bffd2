"""What each request does. The locks are made, and used once, at import."""

import os
import time

import fairlock

LOCKS = {
    "lock": fairlock.Lock(os.environ["NAME"]),
    "reentrant": fairlock.ReentrantLock(os.environ["NAME"] + "-reentrant"),
    "file": fairlock.FileLock("file"),
}
for each in LOCKS.values():
    each.acquire().release()


def alone(kind):
    """Fails if another request is here."""
    os.mkdir(f"inside-{kind}")
    time.sleep(0.01)
    os.rmdir(f"inside-{kind}")
    return "alone"


def wsgi(environment, start_response):
    kind = environment["PATH_INFO"].split("/")[-1]
    with LOCKS[kind]:
        answer = f'"{alone(kind)}"'.encode()
    start_response("200 OK", [("Content-Length", str(len(answer)))])
    return [answer]
