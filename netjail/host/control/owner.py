"""Where the supervisor starts when the Python API has launched it, and its end of that connection.

The owner is sent every event, an `Answer` once the jail is ready and its command runs, and a
`Refusal` if netjail fails. When the owner hangs up, the jail is killed.
"""

import asyncio
import math
import os
import pickle
import socket
from collections.abc import Callable
from typing import NoReturn

from netjail.audit.events import Event
from netjail.audit.log import PATIENCE_SECONDS, Log
from netjail.client.protocol import Answer, CatchUp, Logged, Refusal
from netjail.config.choice import PolicyChoice
from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError, PolicyError
from netjail.host.control.connection import Connection
from netjail.host.jail_handle import JailHandle
from netjail.host.supervisor import Run, supervise
from netjail.linux.caller import exit_as
from netjail.policy.plan import Plan


def main(
    jail: JailHandle, arguments: int, connection: int, load: Callable[[PolicyChoice], Plan]
) -> NoReturn:
    """`arguments` is a file with the policy and the options."""
    owner = _Owner(Connection(socket.socket(fileno=connection)))
    with open(arguments, "rb") as file:
        policy, options = pickle.load(file)  # from our parent, before any command exists
    try:
        plan = load(policy) if isinstance(policy, PolicyChoice) else policy
        exit_as(supervise(jail, plan, options, owner.attach).status)
    except NetjailError as error:
        owner.report(error)
        os._exit(EXIT_NETJAIL_FAILED)


class _Owner:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_within_a_line = False
        self._log_at_hang_up: Log | None = None

    def attach(self, run: Run) -> None:
        def answer(code: int) -> None:
            self._connection.send(Answer({"id": run.recorder.jail_id, "errno": code}))

        run.on_exec, run.on_ready = answer, lambda: answer(0)
        log = run.add_log(self._write, "that the Python API reads", warn=lambda _: None)
        log.patience = math.inf  # `on_event` takes as long as its author likes
        self._obeying = asyncio.create_task(self._obey(run, log))

    def report(self, error: NetjailError) -> None:
        is_stuck = self._log_at_hang_up is not None and self._log_at_hang_up.has_failed
        refusal = Refusal(str(error), is_about_policy=isinstance(error, PolicyError))
        self._connection.send_last(refusal, waits=not is_stuck)

    def _write(self, line: bytes) -> int:
        """The log offers a line until all of it has gone, and so knows how far behind we are."""
        if not self._is_within_a_line:
            self._connection.send(Logged(line.decode()))
        self._is_within_a_line = self._connection.unsent_bytes > 0
        if self._is_within_a_line:
            raise BlockingIOError
        return len(line)

    async def _obey(self, run: Run, log: Log) -> None:
        try:
            while True:
                await self._connection.receive(CatchUp)
                run.network.catch_up()
                log.write(Event(event="mark"))
        except EOFError:
            self._log_at_hang_up = log
            log.patience = PATIENCE_SECONDS  # `on_event` itself may now be waiting for our exit
        finally:
            run.end()
