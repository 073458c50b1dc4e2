"""How work on the network fails, other than by an OSError."""

import errno

NO_DESCRIPTORS = "no descriptors left; raise ulimit -Hn"


class OverLimit(Exception):
    """netjail has no room for this work. The message says what ran out, and the fix."""


class Outage(Exception):
    """The host's resolver was asked, and gave no answer."""


class SlowHandshake(Exception):
    """Not a TimeoutError, which the pump would take for a broken socket."""


def raise_if_exhausted(code: int | None) -> None:
    """An errno that means netjail itself ran out must not pass for a failure of the network."""
    if code in (errno.EMFILE, errno.ENFILE):
        raise OverLimit(NO_DESCRIPTORS) from None
    if code in (errno.ENOMEM, errno.ENOBUFS):
        raise OverLimit("the machine is out of memory; free some") from None
