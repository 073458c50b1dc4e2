"""Resolves allowed names by the host's own means. Nothing else may call it."""

import asyncio
import ctypes
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address
from typing import Any, TypeVar

from netjail.policy.addresses import Address
from netjail.threads import leave_signals_to_main_thread

CACHE_SECONDS = 5
LOOKUP_SECONDS = 12.0
MAX_ADDRESSES = 32
_THREADS = 64  # so that names with dead servers do not hold up the others
_MAX_WAITING = 1024
_MAX_REPLY_BYTES = 16 * 1024
_CLASS_IN = 1
_NOERROR_AND_NXDOMAIN = (0, 3)

_Found = TypeVar("_Found")
_libc = ctypes.CDLL(None)


class Outage(Exception):
    """The host's resolver gave no answer."""


class Resolver:
    def __init__(self, hosts_file: Mapping[str, Sequence[Address]]) -> None:
        self._hosts_file = hosts_file
        self._threads = ThreadPoolExecutor(_THREADS, initializer=leave_signals_to_main_thread)
        self._lookups: dict[tuple[str, int], tuple[float, asyncio.Future[Any]]] = {}
        self._waiting = 0

    async def addresses(self, name: str, patience: float = LOOKUP_SECONDS) -> Sequence[Address]:
        """Unvetted, best first; empty if there is no such name."""
        if name in self._hosts_file:
            return self._hosts_file[name]
        return await self._shared((name, 0), partial(_addresses, name), patience)

    async def reply(self, name: str, record_type: int) -> bytes:
        """The name server's reply to a question that is built here, not forwarded."""
        ask = partial(_reply, name, record_type)
        return await self._shared((name, record_type), ask, LOOKUP_SECONDS)

    async def _shared(
        self, question: tuple[str, int], ask: Callable[[], _Found | None], patience: float
    ) -> _Found:
        if question not in self._lookups:
            self._start(question, ask)
        began, lookup = self._lookups[question]
        if not lookup.done():
            await asyncio.wait([lookup], timeout=max(0.0, began + patience - time.monotonic()))
        found: _Found | None = lookup.result() if lookup.done() else None
        if found is None:
            raise Outage("the host's resolver failed or did not answer")
        return found

    def _start(self, question: tuple[str, int], ask: Callable[[], object]) -> None:
        if self._waiting >= _MAX_WAITING:
            raise Outage("too many lookups are waiting for the host's resolver")
        loop = asyncio.get_running_loop()
        lookup = loop.run_in_executor(self._threads, ask)
        self._lookups[question] = time.monotonic(), lookup
        self._waiting += 1

        def keep_briefly(_: object) -> None:
            self._waiting -= 1
            loop.call_later(CACHE_SECONDS if lookup.result() else 0, self._lookups.pop, question)

        lookup.add_done_callback(keep_briefly)


def _addresses(name: str) -> list[Address] | None:
    # The final dot keeps the search list from sending out a name that was never checked.
    absolute = f"{name}." if "." in name else name
    try:
        found = socket.getaddrinfo(absolute.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return [] if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))[:MAX_ADDRESSES]


def _reply(name: str, record_type: int) -> bytes | None:
    buffer = ctypes.create_string_buffer(_MAX_REPLY_BYTES)
    size = _libc.res_query(f"{name}.".encode(), _CLASS_IN, record_type, buffer, len(buffer))
    if size > 0:
        return buffer.raw[:size]
    # It calls an empty answer a failure, but leaves the header, which says which kind it was.
    flags = buffer.raw[2:4]
    is_answer = flags[0] & 0x80 and flags[1] & 0xF in _NOERROR_AND_NXDOMAIN
    return bytes(2) + flags + bytes(8) if is_answer else None
