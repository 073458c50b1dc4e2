"""The way into the jail. Every command is cleaned here, and handed to init.

The caller's connection goes along, so the supervisor keeps nothing for a command that runs.
"""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from string import Template
from typing import NamedTuple

from netjail.audit.recorder import Recorder
from netjail.host.control.connection import until
from netjail.host.jail_files import JailFiles
from netjail.jail.command_messages import ExecSpec, Spawn
from netjail.linux.channel import MAX_DESCRIPTORS, Channel, packed
from netjail.linux.peers import Peer
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies
from netjail.relay.ca_settings import CA_VARIABLES


class Cleaner(NamedTuple):
    plan: Plan
    proxies: Proxies
    files: JailFiles
    own_variables: Mapping[str, str]  # those of --user, for git, and where the jail's CA is

    def cleaned(self, environment: Mapping[str, str], arguments: Sequence[str]) -> dict[str, str]:
        """Raises SetupError if an argument holds a secret, or the jail has lost its workspace."""
        self.files.check_workspace()
        plan, given = self.plan, self.proxies.scrubbed(environment)
        for_sockets = (x for path in plan.unix_sockets for x in Template(path).get_identifiers())
        needed = [*CA_VARIABLES, *plan.secrets, *for_sockets]
        kept = given
        for each in filter(None, (plan, plan.ceiling)):
            kept = each.environment.applied(kept, needed)
        cleaned = self.files.secrets.kept_out_of(kept, arguments, callers=given)
        return self.files.with_usable_tmpdir(cleaned) | dict(self.own_variables)


class Spawner:
    def __init__(self, init: socket.socket, cleaner: Cleaner, recorder: Recorder) -> None:
        self.is_open = True
        self._init = init
        self._cleaner = cleaner
        self._recorder = recorder
        self._turn = asyncio.Lock()

    async def spawn(self, command: ExecSpec, descriptors: list[int], caller: Peer) -> None:
        """The last descriptor is the caller's connection. Init says on it what has come of this."""
        await self._recorder.until_room()
        if not self.is_open:
            return
        if len(descriptors) != len(command.descriptors) + 1:
            raise ValueError("its descriptors are not those that it lists; use netjail exec")
        cleaned = self._cleaned(command)
        self._recorder.note("command", program=command.program, uid=caller.uid, pid=caller.pid)
        if not self._recorder.has_failed:
            await self._hand_over(Spawn(cleaned), descriptors)

    async def spawn_first(self, command: ExecSpec, has_keyboard: bool) -> Channel:
        """Returns our connection as its caller. Its descriptors are ours, by the same numbers."""
        spawn = Spawn(self._cleaned(command), is_first=True, has_keyboard=has_keyboard)
        ours, theirs = Channel.pair()
        with theirs.socket, suppress(ConnectionError):  # if init is gone, `ours` will show it
            await self._hand_over(spawn, [*command.descriptors, theirs.socket.fileno()])
        return ours

    def _cleaned(self, command: ExecSpec) -> ExecSpec:
        words = [command.program, *command.arguments]
        return command._replace(environment=self._cleaner.cleaned(command.environment, words))

    async def _hand_over(self, spawn: Spawn, descriptors: list[int]) -> None:
        loop, data = asyncio.get_running_loop(), packed(spawn)
        async with self._turn:
            # Each batch rides on one byte. The message lists their numbers, so it has enough.
            while descriptors:
                try:
                    socket.send_fds(self._init, [data[:1]], descriptors[:MAX_DESCRIPTORS])
                except BlockingIOError:
                    await until(loop.add_writer, loop.remove_writer, self._init)
                else:
                    data, descriptors = data[1:], descriptors[MAX_DESCRIPTORS:]
            await loop.sock_sendall(self._init, data)
