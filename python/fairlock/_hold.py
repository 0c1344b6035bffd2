"""A grant of a named lock."""

from __future__ import annotations

import logging
from typing import Literal

from ._errors import Error, LockLost, Unreachable
from ._held import Held
from ._native import Call, Guard
from ._queues import Revocation, revocation_from
from ._waiting import wait, wait_async


class Hold(Held["Hold"]):
    """A lock that is held. Releasing it raises `LockLost` if it was broken."""

    _guard: Guard

    @property
    def name(self) -> str:
        """The lock's name, without a slash at either end."""
        return self._guard.name

    @property
    def fence(self) -> int:
        """A number above that of every earlier exclusive grant of the name."""
        return self._guard.fence

    @property
    def ticket(self) -> str:
        """The ticket's id, which `revoke` takes."""
        return self._guard.ticket

    @property
    def slot(self) -> int | None:
        """Of a `Semaphore`, the slot that is held, or the lowest of several."""
        return self._guard.slot

    @property
    def members(self) -> list[str]:
        """The members of a `Pool`, or the slots of a `Semaphore`, that are held."""
        return self._guard.members

    @property
    def previous(self) -> Literal["ok", "failed", "interrupted"] | None:
        """For a recorded hold, how the last one ended, if there was one."""
        return self._guard.previous

    @property
    def is_held(self) -> bool:
        """False for good once the hold is lost or released, and in a forked child."""
        return self._depth > 0 and self._guard.is_held()

    @property
    def is_revoked(self) -> bool:
        """Whether someone has asked the holder to leave. It still has the lock."""
        return not self._is_inherited and self._guard.is_revoked()

    def revocation(self) -> Revocation | None:
        """Ask the store who has revoked this hold, and why.

        It is None unless the hold is revoked, by fairlock, and still held.
        """
        self._check_process()
        return revocation_from(wait(self._guard.revocation()))

    async def revocation_async(self) -> Revocation | None:
        """The same as `revocation`."""
        self._check_process()
        return revocation_from(await wait_async(self._guard.revocation()))

    def announce_deadline(self, seconds: float) -> None:
        """Show in the queue that the hold will end within this time from now.

        Keeping to it is up to you. `max_hold` both shows and enforces a deadline.
        """
        self._check_process()
        self._guard.announce_deadline(seconds)

    def check(self) -> None:
        """Raise `LockLost` unless the lock is still held. This sends no request."""
        self._check_process()
        if not self._depth:
            raise LockLost(f"{self.name!r} has been released")
        if loss := self._guard.loss():
            wait(loss)

    def fail(self) -> None:
        """Have the record say `failed`, as an exception that leaves the block does."""
        self._fail()

    def wait_lost(self, timeout: float | None = None) -> bool:
        """Block until the hold is lost. False if `timeout` or a release comes first."""
        return wait(self._watch(False), timeout) is not None

    async def wait_lost_async(self) -> bool:
        """The same as `wait_lost`."""
        return await wait_async(self._watch(False)) is not None

    def wait_revoked(self, timeout: float | None = None) -> bool:
        """Like `wait_lost`, but it also ends when the holder is asked to leave."""
        return wait(self._watch(True), timeout) is not None

    async def wait_revoked_async(self) -> bool:
        """The same as `wait_revoked`."""
        return await wait_async(self._watch(True)) is not None

    def __repr__(self) -> str:
        return f"<Hold of {self.name!r}, fence {self.fence}>"

    def _check_process(self) -> None:
        if self._is_inherited:
            raise LockLost(f"{self.name!r} is held by the parent of this process")

    def _watch(self, for_revocation: bool) -> Call[str | None]:
        self._check_process()
        return self._guard.watch(for_revocation)

    def _settle(self, failure: Error, error: BaseException | None) -> None:
        # An unbroken hold did its work, and Ctrl-C or a cancellation must get through.
        if isinstance(failure, Unreachable) or not isinstance(error, Exception | None):
            logging.getLogger("fairlock").warning("%s", failure)
        else:
            # Python does not link them here, and the block's own error would be lost.
            failure.__context__ = error
            raise failure

    def _release_at_exit(self) -> None:
        self._guard.release_at_exit()
