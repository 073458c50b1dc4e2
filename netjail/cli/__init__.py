"""The command line. Commands share a file only if they need the same imports.

It runs in the process that the caller started. For `run`, `learn` and `doctor`, that process goes
on to become the supervisor. For `start`, a child of it does.
"""

import gc
import os
import signal
import sys

from netjail.audit.saying import say
from netjail.errors import EXIT_NETJAIL_FAILED, NetjailError
from netjail.host.options import LAUNCH_FOR_API

TYPE_CHECKING = False
if TYPE_CHECKING:
    from netjail.cli.early_start import EarlyStart

_NEED_A_JAIL = ("agent", "run", "start", "learn", "doctor", LAUNCH_FOR_API)


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for Ctrl-C
    try:
        sys.exit(_run(wanted="".join(sys.argv[1:2])))
    except NetjailError as error:
        say(str(error))
        os._exit(EXIT_NETJAIL_FAILED)  # a lookup that is still waiting must not delay the exit


def _run(wanted: str) -> int:
    if wanted == "exec" and (words := _plain_exec(sys.argv[2:])):
        from netjail.cli.executing import execute  # click would take longer than all the rest

        execute(*words)
    early_start = None
    if wanted in _NEED_A_JAIL:
        early_start = _start_early(wanted)
    elif wanted != "exec":  # which hands the caller's choice on to its command
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, a child's status is lost
    from netjail.cli.group import dispatch

    try:
        return dispatch(early_start)
    finally:
        if early_start:
            early_start.close()


def _plain_exec(words: list[str]) -> tuple[str, list[str]] | None:
    """The jail and the command. Whatever may be an option or a mistake is left to click."""
    match words:
        case [jail, "--", *command] if command and not jail.startswith("-"):
            return jail, command
        case [jail, program, *_] if not jail.startswith("-") and not program.startswith("-"):
            return jail, words[1:]
    return None


def _start_again_with_copies() -> None:
    """Nothing has been read or forked yet."""
    from netjail.host.files.own_code import copy_before_launch
    from netjail.linux import caller

    copy_before_launch()
    if not caller.has_linked_code():
        os.execve(sys.executable, sys.orig_argv, caller.environment())


def _start_early(wanted: str) -> "EarlyStart":
    """Start-up is nearly all imports, so the other processes fork first and do their own."""
    gc.disable()
    from netjail.linux import caller

    if caller.has_linked_code():
        _start_again_with_copies()
    from netjail.cli.early_start import EarlyStart, PolicyLoader, go_to_background

    if wanted == LAUNCH_FOR_API:
        arguments, connection = map(int, sys.argv[2:])
        jail = EarlyStart([arguments, connection], loads_policy=False).jail
        from netjail.host.control import owner

        owner.main(jail, arguments, connection, load=lambda choice: PolicyLoader().load(choice))
    private = [go_to_background()] if wanted == "start" else []
    return EarlyStart(private, loads_policy=wanted in ("agent", "run", "start"))
