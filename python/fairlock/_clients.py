"""One client for each address, shared by the whole process."""

import os

from ._native import Client

Url = str | os.PathLike[str] | None

_clients: dict[str | None, Client] = {}
os.register_at_fork(after_in_child=_clients.clear)


def resolve(url: Url) -> str | None:
    """An address that no later change of directory or environment affects."""
    if url is None:
        url = os.environ.get("FAIRLOCK_URL")
    if isinstance(url, os.PathLike):
        return Client.in_directory(url).address
    if not isinstance(url, str | None):
        raise TypeError(f"the url is {url!r}; give an address or a directory")
    if url is None or url.startswith("/") or "://" in url:
        return url
    return Client(url).address


def client(address: str | None) -> Client:
    """The client of a resolved address. It connects when it is first used."""
    return _clients.get(address) or _clients.setdefault(address, Client(address))
