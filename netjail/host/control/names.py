"""Jails' names, as the kernel's list of abstract sockets shows them.

A jail binds a socket that spells its name and its id, so it is found without calling any other,
which may be stopped. Anyone can bind any name, so this only says whom to call.
"""

import errno
import os
import socket
import time
from binascii import crc32
from contextlib import suppress

from netjail.errors import NetjailError
from netjail.host.control import NAMED_PREFIX, STARTING_PREFIX
from netjail.linux.peers import peer_of
from netjail.text import quoted

_KEY_BYTES = 24  # a socket's name holds 107
_STARTING_SECONDS = 30.0
_LISTENING_SECONDS = 2.0
_RETRY_SECONDS = 0.01


def key_of(name: str) -> str:
    spelt = name.encode(errors="surrogatepass")
    return f"{spelt[:_KEY_BYTES].hex()}{crc32(spelt):08x}"


def announce(name: str, jail_id: str) -> socket.socket:
    """For as long as the socket is open."""
    sign = socket.socket(socket.AF_UNIX)
    sign.bind(f"\0{NAMED_PREFIX}{os.geteuid()}/{jail_id}/{key_of(name)}")
    return sign


def lock_for_start(name: str) -> socket.socket:
    """Waits for any other start of this name. Close it once the jail has announced itself."""
    address, lock = (
        f"\0{STARTING_PREFIX}{os.geteuid()}/{key_of(name)}",
        socket.socket(socket.AF_UNIX),
    )
    # Another user who holds the address must not be able to keep this one's jails from starting.
    for _ in range(round(_LISTENING_SECONDS / _RETRY_SECONDS)):
        try:
            lock.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            _await_release(address, name)
        else:
            lock.listen(socket.SOMAXCONN)
            break
    return lock


def _await_release(address: str, name: str) -> None:
    with socket.socket(socket.AF_UNIX) as waiter, suppress(ConnectionError, BlockingIOError):
        waiter.settimeout(_STARTING_SECONDS)
        waiter.connect(address)
        if (holder := peer_of(waiter)).uid == os.geteuid():
            try:
                waiter.recv(1)  # it is never accepted, and is reset when the lock is closed
            except TimeoutError:
                raise NetjailError(
                    f"your process {holder.pid} is still starting a jail named {quoted(name)}; "
                    "resume it or end it, or choose another name"
                ) from None
    time.sleep(_RETRY_SECONDS)
