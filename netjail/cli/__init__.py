"""The command line, with one file for each command.

It runs in the process that the caller started. For `run`, `learn` and `doctor`, that process goes
on to become the supervisor.
"""

import gc
import os
import signal
import sys

from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError
from netjail.host.options import LAUNCH_FOR_API

_NEED_A_JAIL = ("run", "learn", "doctor", LAUNCH_FOR_API)


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for Ctrl-C
    try:
        sys.exit(_run(wanted="".join(sys.argv[1:2])))
    except NetjailError as error:
        from netjail.audit.console import say

        say(str(error))
        os._exit(EXIT_NETJAIL_FAILED)  # a lookup that is still waiting must not delay the exit


def _run(wanted: str) -> int:
    early_start = None
    if wanted in _NEED_A_JAIL:
        # Start-up is nearly all imports, so the other processes fork first and do their own.
        gc.disable()
        from netjail.cli.early_start import EarlyStart

        descriptors = list(map(int, sys.argv[2:])) if wanted == LAUNCH_FOR_API else []
        early_start = EarlyStart(descriptors, loads_policy=wanted == "run")
        if wanted == LAUNCH_FOR_API:
            from netjail.host import api_entry

            api_entry.main(early_start.jail, *descriptors)
    from netjail.cli.group import dispatch

    try:
        return dispatch(early_start)
    finally:
        if early_start:
            early_start.close()
