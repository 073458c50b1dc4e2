"""What one run is asked to do, beyond its policy."""

from typing import NamedTuple

GRACE_SECONDS = 5.0
LAUNCH_FOR_API = "--launch-for-api"  # a private first argument, which leads to `control.owner`


class Options(NamedTuple):
    command: list[str]  # empty for a jail that waits for `exec`
    logs: tuple[str, ...] = ()
    user: str | None = None
    name: str | None = None
    quiet: bool = False
    fails_on_block: bool = False
    log_fds: tuple[int, ...] = ()
    grace: float = GRACE_SECONDS
    timeout: float | None = None
    program: str | None = None  # what to run, if not command[0]
    environment: dict[str, str] | None = None  # the command's, if not netjail's own
    folder: str | None = None  # the working folder as the caller named it, if not by PWD
    labels: dict[str, str] | None = None
    lends_terminal: bool = True  # at once, not only when the command asks for it
