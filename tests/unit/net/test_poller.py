import asyncio
import socket
from contextlib import ExitStack
from functools import partial
from select import EPOLLIN, EPOLLRDHUP
from types import SimpleNamespace

from netjail.net.memory import Memory
from netjail.net.poller import Poller
from netjail.net.tcp_stream import TcpStream

ENDINGS = 300  # more than one pass takes from the kernel


def test_bytes_overtake_a_crowd_of_endings_and_none_is_lost():
    async def order_of_waking():
        poller, woken, all_woken = Poller(Memory(10)), [], asyncio.Event()

        def wake(end, number):
            poller.epoll.unregister(end)
            del poller.streams[end.fileno()]
            woken.append(number)
            if not poller.streams:
                all_woken.set()

        with ExitStack() as stack:
            for number in range(ENDINGS + 1):
                end, peer = map(stack.enter_context, socket.socketpair())
                watched = SimpleNamespace(on_readable=partial(wake, end, number), on_writable=None)
                poller.streams[end.fileno()] = watched
                poller.epoll.register(end, EPOLLIN)
                peer.send(b"x")
                if number < ENDINGS:
                    peer.close()
            await all_woken.wait()
        return woken

    woken = asyncio.run(order_of_waking())
    assert woken[0] == ENDINGS
    assert sorted(woken) == list(range(ENDINGS + 1))


def test_a_tcp_stream_asks_to_be_told_of_a_half_close():
    """That is how a server's close arrives, and only so can it be told from bytes."""

    async def events():
        poller, (end, peer) = Poller(Memory(10)), socket.socketpair()
        with end, peer:
            pair = SimpleNamespace(fileno=end.fileno, setblocking=bool, setsockopt=lambda *_: None)
            TcpStream(pair, poller).watch_readable(print)
            peer.shutdown(socket.SHUT_WR)
            return [each for _, each in poller.epoll.poll(0)]

    assert asyncio.run(events()) == [EPOLLIN | EPOLLRDHUP]
