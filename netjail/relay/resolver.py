"""Resolves allowed names by the host's own means. Nothing else may call it."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

from netjail.policy.addresses import Address

CACHE_SECONDS = 5
LOOKUP_SECONDS = 12.0
MAX_ADDRESSES = 32
_THREADS = 64  # so that names with dead servers do not hold up the others
_MAX_WAITING = 1024


class Outage(Exception):
    """The host's resolver gave no answer."""


class Resolver:
    def __init__(self, hosts_file: Mapping[str, Sequence[Address]]) -> None:
        self._hosts_file = hosts_file
        self._threads = ThreadPoolExecutor(_THREADS)
        self._lookups: dict[str, asyncio.Future[list[Address] | None]] = {}
        self._waiting = 0

    async def addresses(self, name: str) -> Sequence[Address]:
        """Unvetted, best first; empty if there is no such name."""
        if name in self._hosts_file:
            return self._hosts_file[name]
        lookup = self._lookups.get(name) or self._start(name)
        if not lookup.done():
            await asyncio.wait([lookup], timeout=LOOKUP_SECONDS)
        if not lookup.done() or (addresses := lookup.result()) is None:
            raise Outage("the host's resolver failed or did not answer")
        return addresses

    def _start(self, name: str) -> asyncio.Future[list[Address] | None]:
        if self._waiting >= _MAX_WAITING:
            raise Outage("too many lookups are waiting for the host's resolver")
        loop = asyncio.get_running_loop()
        lookup = self._lookups[name] = loop.run_in_executor(self._threads, _look_up, name)
        self._waiting += 1

        def keep_briefly(_: object) -> None:
            self._waiting -= 1
            loop.call_later(CACHE_SECONDS if lookup.result() else 0, self._lookups.pop, name)

        lookup.add_done_callback(keep_briefly)
        return lookup


def _look_up(name: str) -> list[Address] | None:
    # The final dot keeps the search list from sending out a name that was never checked.
    absolute = f"{name}." if "." in name else name
    try:
        found = socket.getaddrinfo(absolute.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return [] if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))[:MAX_ADDRESSES]
