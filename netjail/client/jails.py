"""Finds running jails and talks to them."""

import errno
import json
import os
import re
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from netjail.client.protocol import (
    CONTROL_PREFIX,
    MAX_MESSAGE_BYTES,
    NAMED_PREFIX,
    ControlRequest,
    key_of,
)
from netjail.errors import NetjailError
from netjail.linux.peers import peer_of
from netjail.text import quoted

STARTING_PREFIX = "netjail/starting/"
_STARTING_SECONDS = 30.0
_LISTENING_SECONDS = 2.0
_RETRY_SECONDS = 0.01
_GREETING_SECONDS = 2.0
_ANSWER_SECONDS = 30.0
_LISTED = re.compile(rf" @{CONTROL_PREFIX}([0-9]+)/([0-9a-f]{{8}})$".encode(), re.MULTILINE)
_NAMED = re.compile(rf" @{NAMED_PREFIX}([0-9]+)/([0-9a-f]+)/([0-9a-f]+)$".encode(), re.MULTILINE)

_Listing = dict[tuple[int, str], set[str]]  # by uid and id, the keys of the names that it may have


class RunningJail:
    def __init__(self, uid: int, jail_id: str) -> None:
        self.uid, self.id = uid, jail_id
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(_GREETING_SECONDS)
        self.socket.connect(f"\0{CONTROL_PREFIX}{uid}/{jail_id}")
        self.pid, owner = peer_of(self.socket)
        if owner != uid:  # anyone can bind any abstract name
            raise PermissionError
        self._buffer = b""
        self.status: dict[str, Any] = {}  # stays empty if the jail is stopped, as by Ctrl-Z
        with suppress(TimeoutError):
            self.status = {} if _is_stopped(self.pid) else self._message()

    def ask(
        self, request: ControlRequest, seconds: float | None = _ANSWER_SECONDS
    ) -> dict[str, Any]:
        self.socket.settimeout(seconds)
        try:
            self.status = self.status or self._message()  # or that would be taken for the answer
            self.socket.sendall(json.dumps(request).encode() + b"\n")
            answer = self._message()
        except (OSError, ValueError):
            raise NetjailError(f"jail {self.id} ended or did not answer; see: netjail ps") from None
        if "error" in answer:
            raise NetjailError(str(answer["error"]))
        return answer

    def failure(self) -> str:
        """Why a jail that is ending has failed, if it has and says so soon."""
        self.socket.settimeout(_GREETING_SECONDS)
        with suppress(OSError, ValueError):
            return str(self._message().get("error", ""))
        return ""

    def receive(self) -> None:
        if not (data := self.socket.recv(65536)) or len(self._buffer) > 4 * MAX_MESSAGE_BYTES:
            raise ConnectionResetError
        self._buffer += data

    def whole_lines(self) -> list[bytes]:
        *lines, self._buffer = self._buffer.split(b"\n")
        return lines

    def _message(self) -> dict[str, Any]:
        while b"\n" not in self._buffer:
            self.receive()
        line, _, self._buffer = self._buffer.partition(b"\n")
        if not isinstance(message := json.loads(line), dict):
            raise ValueError
        return message


def running_jails() -> Iterator[RunningJail]:
    """The user's own; for root, everyone's."""
    return _called(_listed())


def jails_named(name: str) -> list[RunningJail]:
    """Stopped ones too."""
    return _named(_listed(), name)


def find_jail(wanted: str) -> RunningJail:
    """By id, name, or the start of an id. No other jail is called, since it may be stopped."""
    listed = _listed()
    found = list(_called(jail for jail in listed if jail[1] == wanted)) or _named(listed, wanted)
    found = found or list(_called(jail for jail in listed if wanted and jail[1].startswith(wanted)))
    if not found:
        raise NetjailError(
            f"you have no running jail {quoted(wanted)}; see netjail ps. "
            "No jail can be reached from inside one."
        )
    if len(found) > 1:
        ids = ", ".join(jail.id for jail in found)
        raise NetjailError(f"{quoted(wanted)} fits several jails; use an id: {ids}")
    if not found[0].status:
        raise NetjailError(f"jail {found[0].id} does not answer; if it is stopped, resume it first")
    return found[0]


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


def _listed() -> _Listing:
    with open("/proc/net/unix", "rb") as file:
        sockets = file.read()
    listed: _Listing = {(int(uid), id_.decode()): set() for uid, id_ in _LISTED.findall(sockets)}
    for uid, jail_id, key in _NAMED.findall(sockets):
        listed.get((int(uid), jail_id.decode()), set()).add(key.decode())
    return listed


def _named(listed: _Listing, name: str) -> list[RunningJail]:
    called = _called(jail for jail, keys in listed.items() if key_of(name) in keys)
    return [jail for jail in called if jail.status.get("name", name) == name]


def _called(jails: Iterable[tuple[int, str]]) -> Iterator[RunningJail]:
    for uid, jail_id in sorted(jails):
        if os.geteuid() in (0, uid):
            with suppress(OSError, ValueError, RecursionError):  # it has just ended, or is no jail
                yield RunningJail(uid, jail_id)


def _is_stopped(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"T")
    return False
