"""Asks the jail round this supervisor, if there is one, what it has refused."""

import asyncio
import socket
from contextlib import suppress

from netjail.host.control import MAX_WHY_BYTES, WHY_NAME
from netjail.host.machine import is_in_a_jail

_PATIENCE_SECONDS = 5.0


async def ask_outer_jail() -> str:
    if not is_in_a_jail():
        return ""  # any user could have bound the name
    loop, answer = asyncio.get_running_loop(), b""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as outer:
        outer.setblocking(False)
        outer.connect(WHY_NAME)
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while more := await loop.sock_recv(outer, MAX_WHY_BYTES - len(answer)):
                answer += more
    return answer.decode(errors="replace")
