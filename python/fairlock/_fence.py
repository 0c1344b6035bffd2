"""The check of a fence by the resource."""

from __future__ import annotations

import os
from pathlib import Path

from . import _native
from ._blocks import Enterable
from ._callers import Caller
from ._deadlocks import (
    holds_in_the_way,
    noted_as_waiting,
    requests_in_the_way,
    waits_for_itself,
)
from ._held import Held
from ._waiting import Steps, wait


class FenceGate:
    """Refuses the writes of a holder that has lost its lock without knowing it yet.

    The file keeps the highest fence admitted so far. It is that of `fairlock fence`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = str(Path(path).absolute())

    def admit(self, fence: int) -> Admission:
        """For `with` or `async with`: raises `StaleFence`, or admits nobody else."""
        return Admission(self._path, fence)

    def mark(self) -> int | None:
        """The highest fence admitted so far."""
        return wait(_native.mark(self._path))


class Admission(Enterable[Held[object], object]):
    """A block in which the resource may be written."""

    def __init__(self, path: str, fence: int) -> None:
        super().__init__()
        self._path = path
        self._fence = fence

    def __repr__(self) -> str:
        return f"<FenceGate {self._path!r}>"

    def _new_hold(self) -> Held[object]:
        return Held(self, f"gate\0{self._path}", Caller())

    def _take_for_block(self, hold: Held[object], is_blocking: bool) -> Steps[None]:
        if is_blocking and (holds_in_the_way(hold) or requests_in_the_way(hold)):
            raise waits_for_itself(self)
        call = _native.admit(self._path, self._fence)
        try:
            with noted_as_waiting(hold, call):
                yield call, None
                hold._open(hold._keys, call.result())
        finally:
            call.cancel()
