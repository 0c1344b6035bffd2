"""Every Python example of the docs runs, as it is written there."""

import os
import re
import sys
from pathlib import Path

import pytest
from helpers import finish, running

ROOT = Path(__file__).parents[2]
PAGES = "".join(
    (ROOT / page).read_text("utf-8") for page in ["README.md", "docs/python.md"]
)
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)
assert len(EXAMPLES) >= 6


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_its_comments_say(example, request):
    if "ZOOKEEPER" in example:
        hosts = request.getfixturevalue("on_zookeeper").split("/")[2]
        request.getfixturevalue("monkeypatch").setenv("ZOOKEEPER", hosts)
    Path("example.py").write_text(example)
    promised = re.findall(r"# prints (.*)", example)
    with running(sys.executable, os.path.abspath("example.py")) as process:
        assert finish(process) == (0, "".join(f"{line}\n" for line in promised), "")
