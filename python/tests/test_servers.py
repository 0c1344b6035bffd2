"""A small app keeps exclusion, and serves every request, under the usual servers."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fairlock
import pytest
from conftest import use

APPS = Path(__file__).parent / "apps"
PACKAGES = Path(fairlock.__file__).parents[1]

GUNICORN = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--workers=3"]
GUNICORN += ["--timeout=100", "--bind=fd://SOCKET"]
UWSGI = ["uwsgi-core", "--plugin=python3", "--master", "--processes=3", "--die-on-term"]
UWSGI += ["--http-socket=fd://SOCKET", "--module=work:wsgi"]
SERVERS = {
    "sync": [*GUNICORN, "--preload", "work:wsgi"],
    "gthread": [*GUNICORN, "--threads=4", "--preload", "work:wsgi"],
    "gevent": [*GUNICORN, "--worker-class=gevent", "work:wsgi"],
    "gevent-preloaded": [*GUNICORN, "--worker-class=gevent", "--preload", "work:wsgi"],
    "uvicorn": [*GUNICORN, "--worker-class=uvicorn_worker.UvicornWorker", "api:app"],
    "uwsgi": UWSGI,
    "uwsgi-threads": [*UWSGI, "--threads=4"],
}


@contextlib.contextmanager
def serving(argv, name):
    """Gives the port. Requests wait in the socket's backlog until workers are up."""
    environment = {**os.environ, "NAME": name, "PYTHONDONTWRITEBYTECODE": "1"}
    environment["PYTHONPATH"] = f"{APPS}:{PACKAGES}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [word.replace("SOCKET", str(listener.fileno())) for word in argv]
        port = listener.getsockname()[1]
        server = subprocess.Popen(
            argv, env=environment, pass_fds=[listener.fileno()], start_new_session=True
        )
    try:
        yield port
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("GET", path)
        response = link.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize("store", ["local", "postgres"])
@pytest.mark.parametrize("server", SERVERS)
def test_every_request_is_served_alone(server, store, name, monkeypatch):
    use(store, monkeypatch)
    pytest.importorskip("gunicorn")
    if not shutil.which(SERVERS[server][0]):
        pytest.skip("needs uWSGI")
    kinds = ["lock", "reentrant", "file"]
    paths = [f"/{way}/{kind}" for way in ("plain", "async") for kind in kinds]
    paths = [path for path in paths for _ in range(12)]
    with serving(SERVERS[server], name) as port, ThreadPoolExecutor(12) as clients:
        answers = list(clients.map(get, [port] * len(paths), paths))
    assert answers == [(200, b'"alone"')] * len(paths)
