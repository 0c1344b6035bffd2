"""The modules of docs/how-to/python.md, each in its framework."""

import os
import sys
from pathlib import Path

import fairlock
import pytest
from conftest import use
from helpers import finish, program, queue_reaches, running
from pages import MODULES

assert sorted(MODULES) == ["service.py", "tasks.py", "test_orders.py", "views.py"]


@pytest.fixture(autouse=True)
def modules(scratch):
    """Their waits are cut short."""
    for file, text in MODULES.items():
        Path(file).write_text(text.replace("timeout=5", "timeout=TIMEOUT"))


def output_of(text):
    with program(text) as process:
        code, output, errors = finish(process)
    assert code == 0, errors
    return output.split()


def test_django(monkeypatch):
    pytest.importorskip("django")
    schema = use("postgres", monkeypatch).split("lock_schema=")[1]
    views = Path("views.py")
    views.write_text(views.read_text().replace("fairlock.check_", f"{schema}.check_"))
    assert output_of("""
        import os
        from urllib.parse import urlsplit
        import django.conf, django.db, django.test, django.urls
        import views

        server = urlsplit(os.environ["FAIRLOCK_URL"])
        database = dict(ENGINE="django.db.backends.postgresql", ATOMIC_REQUESTS=True)
        database.update(HOST=server.hostname, PORT=server.port, NAME="app", USER="app")
        django.conf.settings.configure(
            DATABASES={"default": database}, ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"]
        )
        urlpatterns = [django.urls.path("<int:shop>", views.reprice)]
        cursor = django.db.connection.cursor()
        cursor.execute("CREATE TEMP TABLE prices AS SELECT 7 AS shop, 100 AS cents")

        views.TIMEOUT = 180
        print(django.test.Client().post("/7").status_code)
        views.TIMEOUT = 0
        with fairlock.Lock("prices/7"):
            print(django.test.Client().post("/7").status_code)
        cursor.execute("SELECT cents FROM prices")
        print(cursor.fetchone()[0])
    """) == ["200", "503", "101"]


def test_fastapi():
    pytest.importorskip("fastapi")
    service = Path("service.py")
    service.write_text(service.read_text().replace("TIMEOUT", "0"))
    assert output_of("""
        from fastapi.testclient import TestClient
        from service import app, gpus

        for _ in range(3):
            response = TestClient(app).get("/predict")
            print(response.status_code, response.json().get("gpu"))
            gpus.try_acquire()
    """) == ["200", "0", "200", "1", "503", "None"]


def test_celery():
    pytest.importorskip("celery")
    assert output_of("""
        from celery import Celery
        from celery.contrib.testing.worker import start_worker
        from tasks import send_invoice

        app = Celery(broker="memory://", backend="cache+memory://")
        app.conf.broker_transport_options = {"polling_interval": 0.05}
        with start_worker(app, 3, "threads", perform_ping_check=False):
            results = [send_invoice.delay(number) for number in [1, 1, 2]]
            print(*sorted(result.get().replace(" ", "-") for result in results))
    """) == ["sent", "sent", "sent-before"]


def test_pytest():
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "--quiet",
        os.path.abspath("test_orders.py"),
    ]
    both = fairlock.Pool("test-databases", ["test_a", "test_b"], take=2).acquire()
    with running(*argv) as process:
        queue_reaches("test-databases", 2)
        both.release()
        assert "1 passed" in finish(process)[1]
