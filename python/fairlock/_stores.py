"""From the address that a caller gives to its store. Nothing connects for that."""

import os
from functools import lru_cache

from ._native import Store

Url = str | os.PathLike[str] | None

# Checking an address can mean reading certificates, and programs make locks often.
_checked = lru_cache(maxsize=256)(Store)
_last_default: Store | None = None


def store(url: Url) -> Store:
    """The store, which no later change of directory or environment affects."""
    if url is None:
        url = os.environ.get("FAIRLOCK_URL")
    if url is None:
        return _default()
    if isinstance(url, os.PathLike):
        return _checked(Store.address_of_directory(url))
    if not isinstance(url, str):
        raise TypeError(f"the url is {url!r}; give an address or a directory")
    if url.startswith("."):
        # Only a directory may go by its resolved address, since that of a service lacks the password.
        return _checked(Store(url).address)
    return _checked(url)


def _default() -> Store:
    """A program that outlives a change of /etc/fairlock/url must follow it."""
    global _last_default
    default = _last_default
    if default is None or not default.is_default():
        default = _last_default = Store(None)
    return default
