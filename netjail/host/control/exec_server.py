"""Takes later commands from the jail's owner or root, cleans them, and hands them to init.

The caller's connection goes along, so the supervisor keeps nothing for a command that runs.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from netjail.audit.recorder import Recorder
from netjail.client.protocol import EXEC_PREFIX
from netjail.errors import SetupError
from netjail.host.entrance import Entrance
from netjail.jail.command_messages import ExecSpec
from netjail.linux.channel import Channel, Received, packed
from netjail.linux.peers import Peer, peer_of
from netjail.linux.steps import Step, StepFailed

_RETRY_SECONDS = 0.1


class ExecServer:
    def __init__(self, init: socket.socket, entrance: Entrance, recorder: Recorder) -> None:
        self._init = init
        self._entrance = entrance
        self._recorder = recorder
        self._turn = asyncio.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{EXEC_PREFIX}{os.geteuid()}/{recorder.jail_id}")
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)

    async def serve(self) -> None:
        """Runs until it is cancelled."""
        loop = asyncio.get_running_loop()
        with self._listener:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    try:
                        connection, _ = await loop.sock_accept(self._listener)
                    except OSError:  # no descriptor is left
                        await asyncio.sleep(_RETRY_SECONDS)
                    else:
                        tasks.create_task(self._serve_caller(connection))

    async def _serve_caller(self, connection: socket.socket) -> None:
        caller = Channel(connection)
        with closing(caller), suppress(OSError, EOFError):
            peer = peer_of(connection)
            if peer.uid not in (0, os.geteuid()):
                return
            connection.setblocking(False)
            try:
                await self._admit(caller, peer)
            except SetupError as refusal:
                caller.report(StepFailed(Step.COMMAND, str(refusal)))
            except (ValueError, TypeError, AttributeError, RecursionError):
                fix = "the jail does not know this request; use the netjail that started it"
                caller.report(StepFailed(Step.COMMAND, fix))

    async def _admit(self, caller: Channel, peer: Peer) -> None:
        command, descriptors, _ = await _request_of(caller)
        with ExitStack() as stack:
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            words = [command.program, *command.arguments]
            cleaned = command._replace(
                environment=self._entrance.cleaned(command.environment, words)
            )
            await self._recorder.until_room()
            self._recorder.note("command", program=command.program, uid=peer.uid, pid=peer.pid)
            if not self._recorder.has_failed:
                await self._hand_over(cleaned, [*descriptors, caller.socket.fileno()])

    async def _hand_over(self, command: ExecSpec, descriptors: list[int]) -> None:
        loop, data = asyncio.get_running_loop(), packed(command)
        async with self._turn:
            while True:
                try:
                    sent = socket.send_fds(self._init, [data], descriptors)
                    break
                except BlockingIOError:
                    await _until(loop.add_writer, loop.remove_writer, self._init)
            if sent < len(data):
                await loop.sock_sendall(self._init, data[sent:])


async def _request_of(caller: Channel) -> Received[ExecSpec]:
    loop = asyncio.get_running_loop()
    while True:
        with suppress(BlockingIOError):
            return caller.receive(ExecSpec)
        await _until(loop.add_reader, loop.remove_reader, caller.socket)


async def _until(
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], object],
    end: socket.socket,
) -> None:
    is_ready = asyncio.Event()
    watch(end.fileno(), is_ready.set)
    try:
        await is_ready.wait()
    finally:
        unwatch(end.fileno())
