import asyncio
import socket
from contextlib import ExitStack
from functools import partial
from select import EPOLLIN
from types import SimpleNamespace

from netjail.net.memory import Memory
from netjail.net.poller import Poller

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
