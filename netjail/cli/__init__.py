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
        jail, wanted = None, "".join(sys.argv[1:2])
        descriptors = list(map(int, sys.argv[2:])) if wanted == LAUNCH else []
        if wanted in _NEED_A_JAIL:
            # Start-up is nearly all imports, so the jail forks before them and does its own.
            gc.disable()
            from netjail.jail.launch import Jail

            jail = Jail(not_for_the_jail=descriptors)
            if wanted == LAUNCH:
                from netjail import launcher

                launcher.main(jail, *descriptors)
        from netjail.cli.group import dispatch

        sys.exit(dispatch(jail))
    except NetjailError as error:
        from netjail.audit.console import say

        say(str(error))
        os._exit(EXIT_NETJAIL_FAILED)  # a lookup that is still waiting must not delay the exit
