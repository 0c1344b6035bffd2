"""PostgreSQL's addresses, as frameworks write them."""

import pickle
import socket

import fairlock
import pytest


@pytest.fixture
def port():
    """Reserved, though nothing connects to it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql+psycopg://ann:sesame@127.0.0.1:{}/shop?pool_size=5",
        "jdbc:postgresql://127.0.0.1:{}/shop?user=ann&password=sesame",
        "host=127.0.0.1 port={} user=ann password=sesame dbname=shop",
    ],
)
def test_every_form_keeps_its_password_and_does_not_show_it(form, port):
    lock = fairlock.Lock("job", url=form.format(port))
    assert lock.url == f"postgres://ann@127.0.0.1:{port}/shop"
    assert "sesame" not in repr(lock)
    # Another process could not log in without it.
    assert b"sesame" in pickle.dumps(lock)
