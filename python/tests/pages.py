"""The manual's Python examples. One that starts with a file's name is a module."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TEXT = "".join(page.read_text("utf-8") for page in PAGES)
EXAMPLES = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)

PROGRAMS = [text for text in EXAMPLES if not text.startswith("# ")]
MODULES = {text.split()[1]: text for text in EXAMPLES if text.startswith("# ")}
