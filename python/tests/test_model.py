"""Random use by threads, tasks and a pool's jobs, against a model of who holds what.

After each move another process looks at the lock. Whatever the model says is held must
be held at that moment, and whatever else must soon be free.
"""

import asyncio
import contextlib
import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import fairlock
import pytest
from helpers import program

SEEDS = range(int(os.environ.get("FAIRLOCK_TEST_SEEDS", "4")))
MOVES = 150
PATIENCE = 30

# With a timeout of 0, a block on a busy lock fails and the test goes on.
KINDS = {
    "Lock": lambda name: fairlock.Lock(name, timeout=0),
    "ReentrantLock": lambda name: fairlock.ReentrantLock(name, timeout=0),
    "FileLock": lambda name: fairlock.FileLock(name, timeout=0),
    "Pool": lambda name: fairlock.Pool(name, ["a", "b", "c"], timeout=0),
}

# For each kind that it reads, it prints what is held and how many wait.
OUTSIDER = f"""
    import json
    sys.path.append({os.path.dirname(__file__)!r})
    from outside import is_locked
    def look_at_file():
        held = ["it"] if is_locked(name) else []
        return held, sum(map(len, fairlock.queues("fairlock.flock").values()))
    def look_at_queue():
        queue = fairlock.queue(name)
        held = [(ticket.members or ["it"])[0] for ticket in queue if ticket.holding]
        return held, len(queue) - len(held)
    for kind in sys.stdin:
        print(json.dumps(look_at_file() if "File" in kind else look_at_queue()))
"""


class Thread:
    def __init__(self):
        self.pool = ThreadPoolExecutor(1)

    def call(self, function):
        return asyncio.wrap_future(self.pool.submit(function))

    def end(self):
        self.pool.shutdown(wait=False)


class Job:
    """One job of the loop's pool, whose only thread runs them all."""

    def call(self, function):
        return asyncio.ensure_future(asyncio.to_thread(function))


class Task:
    def __init__(self):
        self.orders = asyncio.Queue()
        self.task = asyncio.create_task(self.serve())

    async def serve(self):
        while order := await self.orders.get():
            function, answer = order
            try:
                result = function()
                is_async = hasattr(result, "__await__")
                answer.set_result(await result if is_async else result)
            except asyncio.CancelledError:
                answer.set_result(None)
            except Exception as error:  # noqa: BLE001
                answer.set_exception(error)

    def call(self, function):
        answer = asyncio.get_running_loop().create_future()
        self.orders.put_nowait((function, answer))
        return answer

    def end(self):
        self.orders.put_nowait(None)


@dataclass(eq=False)
class Entry:
    owner: object
    member: str
    hold: object = None
    # What ends its block, if it has one.
    leave: object = None
    is_vacated: bool = False


@dataclass
class Model:
    members: list
    is_reentrant: bool
    # All but those whose block has ended or that had none, from the oldest.
    entries: list = field(default_factory=list)
    held: list = field(default_factory=list)
    waiters: list = field(default_factory=list)

    def own(self, owner):
        return [entry for entry in self.held if entry.owner is owner]

    def free_members(self):
        return set(self.members) - {entry.member for entry in self.held}

    def has_room_for(self, owner):
        return bool(self.free_members() or (self.is_reentrant and self.own(owner)))

    def add(self, entry):
        self.entries.append(entry)
        self.held.append(entry)

    def free(self, entry):
        if entry in self.held:
            self.held.remove(entry)

    def end_block(self, entry):
        """After `lock.release()`, it frees what its owner has acquired since."""
        later = self.entries[self.entries.index(entry) :]
        again = [one for one in self.own(entry.owner) if one in later and not one.leave]
        self.free(again[-1] if entry.is_vacated and again else entry)
        self.entries.remove(entry)


class Game:
    def __init__(self, kind, name, seed, outsider):
        self.kind = kind
        self.lock = KINDS[kind](name)
        self.choices = random.Random(seed)
        self.outsider = outsider
        members = ["a", "b", "c"] if kind == "Pool" else ["it"]
        self.model = Model(members, kind in ("ReentrantLock", "FileLock"))
        self.actors = [Thread(), Thread(), Task(), Task(), Task()]
        self.story = []

    async def play(self, moves):
        for _ in range(MOVES):
            waiting = [actor for actor, _ in self.model.waiters]
            idle = [actor for actor in self.actors if actor not in waiting]
            actor = self.choices.choice([*idle, Job(), Job()])
            await self.move(actor, self.choices.choice(moves))
        self.actors.append(tidier := Task())
        while self.model.held:
            await self.move(tidier, "leave_a_block")
            await self.move(tidier, "release_a_hold")

    async def move(self, actor, move):
        number = self.actors.index(actor) if actor in self.actors else ""
        self.story.append(f"{type(actor).__name__}{number} {move}")
        await getattr(self, move)(actor)
        await self.serve_waiters()
        await self.check_from_outside()

    async def attempt(self, actor, function, leave=None):
        """`function` gets the lock if the model has room, and else times out."""
        has_room = self.model.has_room_for(actor)
        end = time.monotonic() + PATIENCE
        while True:
            try:
                given = await actor.call(function)
                break
            except (TimeoutError, asyncio.TimeoutError, fairlock.Unreachable):
                if not has_room:
                    return
                # A request that has given up may not have left the queue yet.
                assert time.monotonic() < end, "it was refused a lock that is free"
        self.granted(actor, given, leave)

    def granted(self, actor, given, leave=None):
        assert self.model.has_room_for(actor), "it was let in beside a holder"
        member = given.members[0] if self.kind == "Pool" else "it"
        assert self.kind != "Pool" or member in self.model.free_members()
        hold = None if given is self.lock else given
        self.model.add(Entry(actor, member, hold, leave))

    async def acquire(self, actor):
        if not isinstance(actor, Task):
            return await self.attempt(actor, self.lock.acquire)
        timeout = PATIENCE if self.model.has_room_for(actor) else 0.005

        async def gathered():
            return (await asyncio.gather(self.lock.acquire_async()))[0]

        ways = [
            self.lock.acquire,
            lambda: self.lock.acquire_async(timeout),
            lambda: asyncio.wait_for(self.lock.acquire_async(-1), timeout),
            gathered,
        ]
        return await self.attempt(actor, self.choices.choice(ways))

    async def release(self, actor):
        own = self.model.own(actor)
        try:
            await actor.call(self.lock.release)
        except fairlock.NotHeld:
            assert not own, "it could not release its own hold"
        if own:
            # No block encloses the release, so one loses its hold only as a last resort.
            entry = ([one for one in own if not one.leave] or own)[-1]
            entry.is_vacated = True
            self.model.free(entry)

    async def release_a_hold(self, actor):
        if entries := [entry for entry in self.model.entries if entry.hold]:
            entry = self.choices.choice(entries)
            await actor.call(entry.hold.release)
            self.model.free(entry)

    async def enter_a_stack(self, actor):
        if isinstance(actor, Task) and self.choices.random() < 0.5:
            stack = contextlib.AsyncExitStack()
            enter, leave = stack.enter_async_context, stack.aclose
        else:
            stack = contextlib.ExitStack()
            enter, leave = stack.enter_context, stack.close
        await self.attempt(actor, lambda: enter(self.lock), leave)

    async def enter_a_dependency(self, actor):
        def dependency():
            with self.lock as given:
                yield given

        blocks = []

        def enter():
            blocks.append(dependency())
            return next(blocks[-1])

        await self.attempt(actor, enter, lambda: next(blocks[-1], None))

    async def leave_a_block(self, actor):
        blocks = [entry for entry in self.model.entries if entry.leave]
        if not isinstance(actor, Task):
            blocks = [one for one in blocks if one.leave.__name__ != "aclose"]
        if blocks:
            entry = self.choices.choice(blocks)
            await actor.call(entry.leave)
            self.model.end_block(entry)

    async def wait(self, actor):
        if isinstance(actor, Job) or self.model.has_room_for(actor):
            return
        acquire = (
            self.lock.acquire_async if isinstance(actor, Task) else self.lock.acquire
        )
        self.model.waiters.append((actor, actor.call(lambda: acquire(PATIENCE))))
        await asyncio.sleep(0)

    async def cancel(self, _):
        if tasks := [one for one in self.model.waiters if isinstance(one[0], Task)]:
            waiter = actor, answer = self.choices.choice(tasks)
            actor.task.cancel()
            assert await answer is None, "it was let in beside a holder"
            self.model.waiters.remove(waiter)

    async def serve_waiters(self):
        while self.model.waiters and self.model.free_members():
            actor, answer = self.model.waiters.pop(0)
            self.granted(actor, await answer)

    async def check_from_outside(self):
        held = {entry.member for entry in self.model.held}
        end = time.monotonic() + PATIENCE
        while True:
            print(self.kind, file=self.outsider.stdin, flush=True)
            seen, waiting = json.loads(self.outsider.stdout.readline())
            assert held <= set(seen), "a hold was freed under its owner"
            if (set(seen), waiting) == (held, len(self.model.waiters)):
                return
            assert time.monotonic() < end, "a hold or a ticket was left behind"
            await asyncio.sleep(0.001)


MIXES = {
    "calls": ["acquire", "release", "release_a_hold", "wait", "cancel"],
    "stacks": ["enter_a_stack", "leave_a_block"],
    "dependencies": ["enter_a_dependency", "leave_a_block"],
}
MIXES["all"] = [move for moves in MIXES.values() for move in moves]


def play(kind, name, mix, seed):
    async def main(outsider):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        game = Game(kind, name, seed, outsider)
        try:
            await game.play(MIXES[mix])
        except Exception:
            print(f"seed {seed}:", *game.story, sep="\n")
            raise
        finally:
            for actor in game.actors:
                actor.end()

    with program(OUTSIDER, name) as outsider:
        asyncio.run(main(outsider))


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_holds_what_the_model_says(kind, mix):
    for seed in SEEDS:
        play(kind, f"job-{seed}", mix, seed)


def test_so_it_is_on_a_service(on_services, name):
    play("Pool", name, "all", 0)
