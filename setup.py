"""The one setting that pyproject.toml cannot hold, since it depends on the interpreter."""

import sysconfig

from setuptools import setup

# One wheel serves every CPython from 3.10 on. A free-threaded one needs its own.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    setup()
else:
    setup(options={"bdist_wheel": {"py_limited_api": "cp310"}})
