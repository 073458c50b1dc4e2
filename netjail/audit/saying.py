"""One of netjail's own messages, on standard error. `exec` uses it, so it imports little."""

import os
import select
from contextlib import suppress

from netjail.text import printable


def say(message: str) -> None:
    lines = "".join(f"netjail: {printable(line)}\n" for line in message.split("\n"))
    data = lines.encode()
    with suppress(OSError):  # closed by its reader: there is nobody left to tell
        while data:
            select.select([], [2], [])  # the command may have made it non-blocking
            data = data[os.write(2, data) :]
