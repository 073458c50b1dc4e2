"""The command line: one file a command."""

import gc
import os
import signal
import sys

from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError

LAUNCH = "--launch-for-api"  # private to netjail.process
_NEED_A_JAIL = ("run", "learn", "doctor", LAUNCH)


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
    head_start = None
    if wanted in _NEED_A_JAIL:
        # Start-up is nearly all imports, so the other processes fork first and do their own.
        gc.disable()
        from netjail.cli.head_start import HeadStart

        descriptors = list(map(int, sys.argv[2:])) if wanted == LAUNCH else []
        head_start = HeadStart(descriptors, loads_policy=wanted == "run")
        if wanted == LAUNCH:
            from netjail import launcher

            launcher.main(head_start.jail, *descriptors)
    from netjail.cli.group import dispatch

    try:
        return dispatch(head_start)
    finally:
        if head_start:
            head_start.close()
