"""Resolves names by the host's own means. Only `relay.lookups` may call it."""

import asyncio
import ctypes
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from netjail.linux.system_files import hosts_entries, hosts_file, read_system_file, search_domains
from netjail.linux.threads import leave_signals_to_main_thread
from netjail.net.errors import Outage, OverLimit, raise_if_exhausted
from netjail.net.host import Host, MaySearch
from netjail.net.time_limits import time_limit
from netjail.policy.addresses import Address

CACHE_SECONDS = 5
LOOKUP_SECONDS = 12.0
OUTAGE = "the host's resolver failed or did not answer"
_THREADS = 64  # so that names with dead servers do not hold up the others
_MAX_WAITING = 1000
_FAIR_WAITING = 16  # for one question, once half of all places are taken
_QUEUE_SECONDS = 2.5
_MAX_CACHED = 512
_MAX_REPLY_BYTES = 16 * 1024
_FRESH_SECONDS = 0.5
_PATIENCE_SECONDS = 1.0
_CLASS_IN = 1
_NOERROR_AND_NXDOMAIN = (0, 3)

_Found = TypeVar("_Found")
_Question = tuple[str, int]
_libc = ctypes.CDLL(None)
_libc.__errno_location.restype = ctypes.POINTER(ctypes.c_int)


@dataclass
class _Lookup:
    result: asyncio.Future[Any]
    waiting: int = 0
    waited: float = 0.0  # the longest that anyone has waited for it in vain


class Resolver:
    """Raises OverLimit, never Outage, for a question that it could not even ask."""

    def __init__(self, advice: str) -> None:
        self._busy = f"too many lookups are waiting for the host's resolver; {advice}"
        self._free_threads = asyncio.Semaphore(_THREADS)
        self._lookups: dict[_Question, _Lookup] = {}
        self._waiting = 0

    def forget(self) -> None:
        """From now on, no question shares the answer to an earlier one."""
        self._lookups = {}

    async def host(self, name: str, may_search: MaySearch, seconds: float) -> Host:
        return await self._shared((name, 0), lambda: _host(_as_asked(name, may_search)), seconds)

    async def name_at(self, address: Address) -> str:
        """Empty if the address has none."""
        return await self._shared((str(address), 0), partial(_name_at, address), LOOKUP_SECONDS)

    async def reply(self, name: str, may_search: MaySearch, record_type: int) -> bytes:
        """The name server's reply to a question that is built here, not forwarded."""

        def ask() -> bytes | None:
            return _reply(_as_asked(name, may_search), record_type)

        return await self._shared((name, record_type), ask, LOOKUP_SECONDS)

    async def _shared(
        self, question: _Question, ask: Callable[[], _Found | None], seconds: float
    ) -> _Found:
        lookup = self._lookups.get(question)
        if lookup is None or not lookup.result.done():
            is_crowded = lookup is not None and lookup.waiting >= _FAIR_WAITING
            if self._waiting >= (_MAX_WAITING // 2 if is_crowded else _MAX_WAITING):
                raise OverLimit(self._busy)
            self._waiting += 1
            try:
                lookup = lookup or await self._start(question, ask)
                await _wait(lookup, seconds)
            finally:
                self._waiting -= 1
        found: _Found | None = lookup.result.result() if lookup.result.done() else None
        if found is None:
            raise Outage(OUTAGE)
        return found

    async def _start(self, question: _Question, ask: Callable[[], object]) -> _Lookup:
        lookups = self._lookups  # those of its own time, should `forget` be called meanwhile
        try:
            async with time_limit(_QUEUE_SECONDS):
                await self._free_threads.acquire()
        except TimeoutError:
            raise OverLimit(self._busy) from None
        if question in lookups:  # someone ahead in the queue asked the same
            self._free_threads.release()
            return lookups[question]
        try:
            result = _in_a_thread(ask)
        except RuntimeError:
            self._free_threads.release()
            raise OverLimit("no thread could be started for a lookup; raise ulimit -u") from None
        result.add_done_callback(partial(self._keep_briefly, lookups, question))
        return lookups.setdefault(question, _Lookup(result))

    def _keep_briefly(
        self, lookups: dict[_Question, _Lookup], question: _Question, result: asyncio.Future[Any]
    ) -> None:
        self._free_threads.release()
        has_found = not result.exception() and result.result() not in (None, "", Host())
        is_kept = has_found and len(lookups) < _MAX_CACHED
        result.get_loop().call_later(CACHE_SECONDS if is_kept else 0, lookups.pop, question)


class _Reading(NamedTuple):
    texts: tuple[str, str]
    hosts: Mapping[str, Host]
    search_list: Sequence[str]


class NameFiles:
    """Follows the hosts file and resolv.conf, which a VPN or an editor may change mid-run.

    Make it before the command starts. From then on, only threads touch the files.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._reading = _read(None)
        self._began_at = time.monotonic()
        self._under_way: asyncio.Future[_Reading] | None = None

    async def hosts(self) -> Mapping[str, Host]:
        return (await self._latest(_FRESH_SECONDS)).hosts

    async def search_list(self) -> Sequence[str]:
        return (await self._latest(fresh_seconds=0)).search_list

    async def _latest(self, fresh_seconds: float) -> _Reading:
        """With no thread, or with a file system that hangs, the last reading stands."""
        if self._under_way is None and time.monotonic() > self._began_at + fresh_seconds:
            self._began_at = time.monotonic()
            with suppress(RuntimeError):
                self._under_way = _in_a_thread(lambda: _read(self._reading))
                self._under_way.add_done_callback(self._take)
        patience = self._began_at + _PATIENCE_SECONDS - time.monotonic()
        if self._under_way and patience > 0:
            await asyncio.wait([self._under_way], timeout=patience)
        return self._reading

    def _take(self, result: asyncio.Future[_Reading]) -> None:
        self._under_way = None
        if not result.exception() and result.result() is not self._reading:
            self._reading = result.result()
            self._on_change()


def _read(before: _Reading | None) -> _Reading:
    """Texts are compared, since a file's times miss a change within one tick."""
    texts = hosts_file(), read_system_file("/etc/resolv.conf")
    if before and before.texts == texts:
        return before
    return _Reading(texts, _parse_hosts(texts[0]), search_domains())


def _parse_hosts(text: str) -> dict[str, Host]:
    hosts: dict[str, Host] = {}
    for address, names in hosts_entries(text):
        for name in names:
            before = hosts.get(name, Host((), canonical_name=names[0]))
            hosts[name] = before._replace(addresses=(*before.addresses, address))
    return hosts


async def _wait(lookup: _Lookup, seconds: float) -> None:
    if lookup.waited < seconds:
        lookup.waiting += 1
        try:
            async with time_limit(seconds):
                await asyncio.wait([lookup.result])
        except TimeoutError:
            lookup.waited = max(lookup.waited, seconds)
        finally:
            lookup.waiting -= 1


def _in_a_thread(ask: Callable[[], _Found]) -> asyncio.Future[_Found]:
    """A pool queues a job for which it cannot start a thread, and that looks like an outage."""
    result: Future[_Found] = Future()

    def run() -> None:
        leave_signals_to_main_thread()
        try:
            result.set_result(ask())
        except Exception as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


def _as_asked(name: str, may_search: MaySearch) -> str:
    """Judged in the lookup's own thread, by the search list that the C library is about to read.

    A final dot keeps that list from sending out a name that was never checked.
    """
    try:
        return name if may_search(search_domains) else f"{name}."
    except OSError as error:
        raise_if_exhausted(error.errno)
        return f"{name}."


def _cleared_errno() -> ctypes.c_int:
    """This thread's own. With no descriptor left, glibc may say that there is no such name."""
    code: ctypes.c_int = _libc.__errno_location().contents
    code.value = 0
    return code


def _host(name: str) -> Host | None:
    code = _cleared_errno()
    try:
        found = socket.getaddrinfo(
            name.encode(), None, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME
        )
    except OSError as error:
        raise_if_exhausted(code.value)
        return Host() if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else None
    return Host(list(dict.fromkeys(ip_address(entry[4][0]) for entry in found)), found[0][3])


def _name_at(address: Address) -> str | None:
    code = _cleared_errno()
    try:
        return socket.getnameinfo((str(address), 0), socket.NI_NAMEREQD | socket.NI_NUMERICSERV)[0]
    except OSError as error:
        raise_if_exhausted(code.value)
        return "" if error.errno == socket.EAI_NONAME else None


def _reply(name: str, record_type: int) -> bytes | None:
    buffer = ctypes.create_string_buffer(_MAX_REPLY_BYTES)
    code = _cleared_errno()
    size = _libc.res_search(name.encode(), _CLASS_IN, record_type, buffer, len(buffer))
    if size > 0:
        return buffer.raw[:size]
    raise_if_exhausted(code.value)
    # It calls an empty answer a failure, but leaves the header, which says which kind it was.
    flags = buffer.raw[2:4]
    is_answer = flags[0] & 0x80 and flags[1] & 0xF in _NOERROR_AND_NXDOMAIN
    return bytes(2) + flags + bytes(8) if is_answer else None
