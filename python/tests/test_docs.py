"""Every Python program of the docs runs, as it is written there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import finish, running
from pages import PROGRAMS, ROOT

assert len(PROGRAMS) >= 6


@pytest.mark.parametrize("example", PROGRAMS, ids=range(len(PROGRAMS)))
def test_an_example_prints_what_its_comments_say(example, request):
    if "ZOOKEEPER" in example:
        hosts = request.getfixturevalue("on_zookeeper").split("/")[2]
        request.getfixturevalue("monkeypatch").setenv("ZOOKEEPER", hosts)
    Path("example.py").write_text(example)
    promised = re.findall(r"# prints (.*)", example)
    with running(sys.executable, os.path.abspath("example.py")) as process:
        assert finish(process) == (0, "".join(f"{line}\n" for line in promised), "")


@pytest.mark.linux
def test_the_pictures_are_drawn_from_a_real_run():
    pytest.importorskip("pyte")
    script = ROOT / "scripts/pictures.py"
    subprocess.run([sys.executable, script, "."], check=True)
    assert "third" in Path("queue.svg").read_text()
    assert "3rd in line" in Path("terminal.svg").read_text()
