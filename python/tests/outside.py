"""A file's lock as another program sees it."""

import sys

if sys.platform == "win32":
    import msvcrt

    def _lock(file):
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except OSError as error:
            # Wine gives no code.
            raise BlockingIOError from error
else:
    import fcntl

    def _lock(file):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_locked(path="file"):
    with open(path, "a") as file:
        try:
            _lock(file)
        except BlockingIOError:
            return True
    return False
