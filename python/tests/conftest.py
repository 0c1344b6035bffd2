"""Addresses. `scripts/test.sh pytest` supplies those of the services."""

import os
import sys
import sysconfig
import uuid

import pytest

SERVICES = ["postgres", "zookeeper", "etcd"]

if sys.platform != "linux":
    topics = ["frameworks", "resources", "servers", "signals"]
    collect_ignore = [f"test_{topic}.py" for topic in topics]


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
    if item.get_closest_marker("unix") and sys.platform == "win32":
        pytest.skip("needs signals or fork")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test has its own directory, its own local locks, and our command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAIRLOCK_URL", str(tmp_path / "locks"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture
def name():
    """Unused on the services, which the tests share."""
    return f"job-{uuid.uuid4().hex}"


def use(service, monkeypatch):
    if service != "local":
        url = os.environ.get(f"FAIRLOCK_TEST_{service.upper()}")
        monkeypatch.setenv("FAIRLOCK_URL", url or pytest.skip(f"needs {service}"))
    return os.environ["FAIRLOCK_URL"]


@pytest.fixture(params=["local", *SERVICES])
def everywhere(request, scratch, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture(params=SERVICES)
def on_services(request, scratch, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture
def on_zookeeper(scratch, monkeypatch):
    return use("zookeeper", monkeypatch)
