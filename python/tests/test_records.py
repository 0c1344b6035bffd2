"""Keys, ranks, and what else a record keeps."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import fairlock
import pytest
from helpers import eventually, finish, queue_reaches, running


def test_a_key_and_the_last_success_outlast_the_history(name):
    assert fairlock.last_success(name) is None
    assert name not in fairlock.recorded_names()
    migrate = fairlock.Lock(name, once="v1")(lambda: "migrated")
    assert migrate() == "migrated"
    [first] = fairlock.history(name)
    for _ in range(100):
        with fairlock.Lock(name, record=True) as hold:
            hold.fail()
    assert first not in fairlock.history(name)
    assert fairlock.last_success(name) == first.ended
    assert name in fairlock.recorded_names()
    with pytest.raises(fairlock.AlreadyDone):
        migrate()


def test_a_forgotten_key_is_done_again(everywhere, name):
    for key in ("v1", "v2"):
        with fairlock.Lock(name, once=key):
            assert not fairlock.is_done(name, key)
    assert fairlock.forget(name, "v1") is True
    assert fairlock.forget(name, "v1") is False
    keys = [(hold.key, hold.forgotten_key) for hold in fairlock.history(name)]
    assert keys == [(None, "v1"), ("v2", None)]
    fairlock.Lock(name, once="v1").acquire().release()
    assert fairlock.is_done(name, "v1") and fairlock.is_done(name, "v2")
    fairlock.clear_history(name)
    assert not fairlock.is_done(name, "v2")


def test_a_key_is_remembered_for_its_time(everywhere, name):
    brief = fairlock.Lock(name, once="brief", remember=0.05)
    lasting = fairlock.Lock(name, once="lasting", remember=3600)
    lasting.acquire().release()
    brief.acquire().release()
    eventually(lambda: not fairlock.is_done(name, "brief"))
    brief.acquire().release()
    with pytest.raises(fairlock.AlreadyDone):
        lasting.acquire()


def test_the_higher_rank_wins_whichever_came_first(everywhere, name):
    def deploy(rank):
        with fairlock.Lock(name, supersede_by=rank):
            return rank

    with ThreadPoolExecutor(2) as pool, fairlock.Lock(name):
        zero = pool.submit(deploy, 0)
        queue_reaches(name, 2)
        seven = pool.submit(deploy, 7)
        assert isinstance(zero.exception(), fairlock.Superseded)
        assert isinstance(pool.submit(deploy, 6).exception(), fairlock.Superseded)
        queue_reaches(name, 2)
        assert [ticket.rank for ticket in fairlock.queue(name)] == [None, 7]
        assert fairlock.highest_rank(name) is None
    assert seven.result() == fairlock.highest_rank(name) == 7
    with pytest.raises(fairlock.Superseded):
        deploy(6)
    assert deploy(2**64 - 1) == fairlock.highest_rank(name)


@pytest.mark.parametrize("number", [0, 1, 42])
def test_a_number_is_not_taken_for_a_flag(number):
    with pytest.raises(TypeError, match="supersede_by"):
        fairlock.Lock("job", supersede=number)


@pytest.mark.parametrize("rank", [True, False, -1, 2**64, 1.5, "7"])
def test_a_rank_is_a_whole_number(rank):
    with pytest.raises(fairlock.InvalidInput, match="give a rank"):
        fairlock.Semaphore("job", 2, supersede_by=rank)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: fairlock.Lock("job", remember=60), "once="),
        (lambda: fairlock.Lock("job", once="v1", remember=0), "give seconds"),
        (lambda: fairlock.Lock("job", once="v1", remember=True), "give seconds"),
        (lambda: fairlock.Lock("job", once="v1", remember=-1), "give seconds"),
        (lambda: fairlock.forget("job", ""), "empty"),
        (lambda: fairlock.is_done("job", "v1\n"), "control character"),
        (lambda: fairlock.last_success("a//b"), "empty segment"),
    ],
)
def test_bad_input_names_its_cause(attempt, cause):
    with pytest.raises(fairlock.InvalidInput, match=cause):
        attempt()
    assert not os.path.exists("locks")


READER = """
import fairlock
name = "job"
print(fairlock.recorded_names(), len(fairlock.history(name)))
print(fairlock.is_done(name, "v1"), fairlock.highest_rank(name))
print(fairlock.last_success(name) == fairlock.history(name)[0].ended)
print([ticket.label for ticket in fairlock.queues()[name]], fairlock.Lock(name).locked())
for write in (
    lambda: fairlock.forget(name, "v1"),
    lambda: fairlock.lift(name, fairlock.queue(name)[0].id),
):
    try: write()
    except fairlock.Denied: print("denied")
"""


@pytest.mark.linux
def test_reading_needs_no_write_access():
    if os.geteuid() != 0:
        pytest.skip("needs root, for a read-only mount")
    fairlock.Lock("job", once="v1", supersede_by=3).acquire().release()
    fairlock.Lock("job").reserve(label="freeze")
    read_only = 'mount --bind -o ro locks locks && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", read_only, "sh", sys.executable]
    with running(*argv, "-c", READER) as reader:
        code, output, errors = finish(reader)
    assert (code, errors) == (0, ""), errors
    assert output.splitlines() == [
        "['job'] 1",
        "True 3",
        "True",
        "['freeze'] True",
        "denied",
        "denied",
    ]
