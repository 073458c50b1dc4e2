"""What the supervisor asks of the keeper while the jail runs. Only the one who asks waits.

It is apart from `JailHandle`, which forks the jail's processes before asyncio is imported.
"""

import asyncio
import os
import socket
from collections.abc import Sequence

from netjail.host.jail_handle import JailHandle, as_socket
from netjail.jail.messages import Done, Listen, LoadRuleset, NewSocket
from netjail.linux.channel import Received
from netjail.linux.listeners import listening_tcp_ports
from netjail.linux.steps import StepFailed
from netjail.wire.netlink import NETLINK_SOCK_DIAG


class KeeperRequests:
    def __init__(self, jail: JailHandle) -> None:
        self._jail = jail
        self._turn = asyncio.Lock()  # one at a time, so that each fits the channel's buffer
        self._loaded = ""

    async def load_ruleset(self, ruleset: str) -> None:
        if ruleset != self._loaded:  # a rule for a name changes nothing in it
            self._loaded = ""
            await self.ask(LoadRuleset(ruleset))
            self._loaded = ruleset

    async def listen(self, address: str, port: int, kind: int) -> socket.socket:
        return as_socket((await self.ask(Listen(address, port, kind))).descriptors[0])

    async def new_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        return as_socket((await self.ask(NewSocket(family, kind, protocol))).descriptors[0])

    async def listening_ports(self) -> set[int]:
        """For a hint, so there are none if no descriptor is left to ask with."""
        try:
            kernel = await self.new_socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)
        except StepFailed:
            return set()
        with kernel:
            return listening_tcp_ports(kernel, self._jail.keeper_pid)

    async def ask(
        self, request: tuple[object, ...], descriptors: Sequence[int] = ()
    ) -> Received[Done]:
        loop, jail = asyncio.get_running_loop(), self._jail
        reply: asyncio.Future[Received[Done] | StepFailed] = loop.create_future()

        def on_reply(result: Received[Done] | StepFailed) -> None:
            loop.remove_reader(jail.keeper_descriptor)
            self._turn.release()
            reply.set_result(result)

        await self._turn.acquire()  # until the reply is read, even if we are cancelled first
        try:
            jail.post(request, descriptors, on_reply)
        except BaseException:
            self._turn.release()
            raise
        loop.add_reader(jail.keeper_descriptor, jail.collect)
        try:
            result = await asyncio.shield(reply)
        except asyncio.CancelledError:
            reply.add_done_callback(lambda _: _discard(reply.result()))
            raise
        if isinstance(result, StepFailed):
            raise result
        return result


def _discard(result: Received[Done] | StepFailed) -> None:
    if not isinstance(result, StepFailed):
        for descriptor in result.descriptors:
            os.close(descriptor)
