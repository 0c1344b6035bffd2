"""From the address that a caller gives to its store. Nothing is opened for that."""

import os
from functools import lru_cache

from ._native import Store

Url = str | os.PathLike[str] | None

# Checking an address can mean reading certificates, and programs make locks often.
_checked = lru_cache(maxsize=256)(Store)


def store(url: Url) -> Store:
    """The store, which no later change of directory or environment affects."""
    if url is None:
        url = os.environ.get("FAIRLOCK_URL")
    if isinstance(url, os.PathLike):
        return _checked(Store.address_of_directory(url))
    if not isinstance(url, str | None):
        raise TypeError(f"the url is {url!r}; give an address or a directory")
    if url is None or url.startswith("/") or "://" in url:
        return _checked(url)
    return _checked(Store(url).address)
