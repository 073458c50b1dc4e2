"""The command line: one file a command."""

import gc
import os
import signal
import sys

from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError

_NEED_A_JAIL = ("run", "doctor")


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for Ctrl-C
    try:
        jail = None
        if len(sys.argv) > 1 and sys.argv[1] in _NEED_A_JAIL:
            # Start-up is nearly all imports, so the jail forks before them and does its own.
            gc.disable()
            from netjail.jail.launch import Jail

            jail = Jail()
        from netjail.cli.group import dispatch

        sys.exit(dispatch(jail))
    except NetjailError as error:
        from netjail.audit.console import say

        say(str(error))
        os._exit(EXIT_NETJAIL_FAILED)  # a lookup that is still waiting must not delay the exit
