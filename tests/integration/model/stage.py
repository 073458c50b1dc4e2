"""One running jail, in which many conversations are played and its log is followed."""

import asyncio
import json
import socket
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.integration import both_ends
from tests.integration.inspection import with_handler
from tests.integration.model import invariants
from tests.integration.model.conversation import Conversation
from tests.integration.model.modes import NAME, OTHER_NAME, SECRET
from tests.integration.services import with_probe
from tests.lab import NETJAIL, PYTHON, SPARE, wait_until
from tests.lab.jail import Event

LENDER = Path(both_ends.__file__).with_name("socket_lender.py")
# The test plays the client, so it needs what a client in the jail would be given.
SCRIPT = f'printf %s "$KEY" >placeholder; cat "$SSL_CERT_FILE" >roots; exec {PYTHON} {LENDER}'


class Stage:
    def __init__(self, mode, lab, jail, work, cleanup):
        self._mode, self._world = mode, lab.world
        self._world.dns.set(NAME, SPARE.v4)
        self._world.dns.set(OTHER_NAME)  # or a first request for it would reach the lab's own site
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            environment = {"KEY": SECRET.decode()}
            netjail = [PYTHON, with_handler.__file__] if mode.has_handler else [NETJAIL]
            netjail = [PYTHON, with_probe.__file__] if mode.has_service else netjail
            running = jail.popen(
                SCRIPT,
                policy=mode.policy,
                env=environment,
                stdin=theirs,
                stderr=None,
                netjail=netjail,
            )
        self._program = both_ends.Program(cleanup.enter_context(ours), cleanup)
        [self._address] = self._program.resolve(NAME)
        self.placeholder = (work / "placeholder").read_text()
        self.log = running.log
        self._log_file = cleanup.enter_context(running.log.open("rb"))
        self._unread = b""
        self._client_context = self._server_context = None
        if mode.is_tls:
            self._client_context = ssl.create_default_context(cafile=work / "roots")
            self._server_context = lab.ca.server_context(NAME)
            for context in self._client_context, self._server_context:
                context.set_alpn_protocols(["h2" if mode.is_http2 else "http/1.1"])

    def play(self, seed):
        """The conversation, and what is wrong with it."""
        conversation = Conversation(self._mode, seed, self.placeholder)
        port = 443 if self._mode.is_tls else 80
        with ExitStack() as stack:
            # A listener of its own, so that no conversation accepts what an earlier one left.
            with self._world.inside():
                listener = stack.enter_context(socket.create_server((SPARE.v4, port)))
            client = stack.enter_context(self._program.connect(self._address, port).socket)
            asyncio.run(
                conversation.play(client, self._client_context, listener, self._server_context)
            )
        return conversation, [*invariants.faults(conversation), *self._unlogged(conversation)]

    def _unlogged(self, conversation):
        events = []

        def is_all_logged():
            events.extend(self._new_events())
            return not any(invariants.unlogged(conversation, events))

        with suppress(TimeoutError):
            wait_until(is_all_logged, "the log", timeout=5)
        return invariants.unlogged(conversation, events)

    def _new_events(self):
        *lines, self._unread = (self._unread + self._log_file.read()).split(b"\n")
        return [Event(json.loads(line)) for line in lines]
