"""Where the supervisor starts when the Python API has launched it."""

import asyncio
import math
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from netjail.audit.events import Event, to_line
from netjail.audit.log import PATIENCE_SECONDS, Log
from netjail.config.choice import PolicyChoice
from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError, PolicyError
from netjail.host.jail_handle import JailHandle
from netjail.host.supervisor import Run, supervise
from netjail.linux.caller import exit_as
from netjail.policy.plan import Plan


def main(
    jail: JailHandle, request: int, link: int, load: Callable[[PolicyChoice], Plan]
) -> NoReturn:
    """`request` holds the policy and options, and `link` takes events.

    Each byte from the link asks for a `mark` after the events so far. Its end means "kill".
    """

    killed: list[Log] = []

    def attach(run: Run) -> None:
        os.set_blocking(link, False)
        log = run.add_log(partial(os.write, link), "that the Python API reads", warn=lambda _: None)
        run.on_exec = lambda code: log.write(Event(event="exec", details={"errno": code}))
        run.on_ready = lambda: run.on_exec(0)
        log.patience = math.inf  # `on_event` takes as long as its author likes
        asyncio.get_running_loop().add_reader(link, obey, run, log)

    def obey(run: Run, log: Log) -> None:
        marks = 0
        with suppress(ConnectionError):
            marks = len(os.read(link, 4096))
        if not marks:
            return kill(run, log)
        run.network.catch_up()
        return log.write(Event(event="mark", count=marks))

    def kill(run: Run, log: Log) -> None:
        killed.append(log)
        log.patience = PATIENCE_SECONDS  # `on_event` itself may now be waiting for our exit
        asyncio.get_running_loop().remove_reader(link)
        run.end()

    with open(request, "rb") as file:
        policy, options = pickle.load(file)  # from our parent, before any command exists
    try:
        plan = load(policy) if isinstance(policy, PolicyChoice) else policy
        exit_as(supervise(jail, plan, options, attach).status)
    except NetjailError as error:
        kind = "PolicyError" if isinstance(error, PolicyError) else "SetupError"
        failure = Event(event="error", details={"kind": kind, "text": str(error)})
        with suppress(OSError):
            os.set_blocking(link, not any(log.has_failed for log in killed))
            os.write(link, b"\n" + to_line(failure))
        os._exit(EXIT_NETJAIL_FAILED)
