"""Connects to one of several addresses, trying the next when one is slow (RFC 8305)."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import chain, zip_longest

from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream
from netjail.policy.addresses import Address

ATTEMPT_DELAY_SECONDS = 0.25
DIAL_SECONDS = 30.0

Dialled = tuple[TcpStream, Address]
Attempt = Callable[[], Awaitable[Dialled]]
NewSocket = Callable[[int], Awaitable[socket.socket]]


async def connect(
    poller: Poller, address: Address, port: int, new_socket: NewSocket | None = None
) -> Dialled:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    stream = TcpStream(await new_socket(family) if new_socket else socket.socket(family), poller)
    try:
        await stream.connect(str(address), port)
    except BaseException:
        stream.close()
        raise
    return stream, address


async def connect_any(poller: Poller, addresses: Sequence[Address], port: int) -> Dialled:
    if len(addresses) == 1:
        return await connect(poller, addresses[0], port)
    return await race(partial(connect, poller, address, port) for address in _mixed(addresses))


async def race(attempts: Iterable[Attempt]) -> Dialled:
    """The first attempt to succeed. The next one starts when this one fails or is slow."""
    waiting = list(attempts)
    started: list[asyncio.Future[Dialled]] = []
    winner = None
    try:
        while winner is None:
            if waiting:
                started.append(asyncio.ensure_future(waiting.pop(0)()))
            if not (running := [attempt for attempt in started if not attempt.done()]):
                raise _first_error(started)
            timeout = ATTEMPT_DELAY_SECONDS if waiting else None
            await asyncio.wait(running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            winner = next(filter(_has_succeeded, started), None)
        return winner.result()
    finally:
        for attempt in started:
            if attempt is not winner:
                attempt.cancel()
                attempt.add_done_callback(_discard)


def _has_succeeded(attempt: asyncio.Future[Dialled]) -> bool:
    return attempt.done() and not attempt.cancelled() and attempt.exception() is None


def _discard(attempt: asyncio.Future[Dialled]) -> None:
    if _has_succeeded(attempt):
        attempt.result()[0].close()


def _first_error(attempts: list[asyncio.Future[Dialled]]) -> BaseException:
    error = attempts[0].exception() if attempts else None
    return error or OSError("the name has no address")


def _mixed(addresses: Sequence[Address]) -> list[Address]:
    """Take the families in turn, so that a dead one costs a single delay."""
    first = [address for address in addresses if address.version == addresses[0].version]
    other = [address for address in addresses if address.version != addresses[0].version]
    return [address for address in chain(*zip_longest(first, other)) if address is not None]
