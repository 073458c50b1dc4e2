"""Finds running jails and talks to them. This end runs in the CLI's other commands."""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from netjail.errors import NetjailError
from netjail.host.control import MAX_MESSAGE_BYTES, NAME_PREFIX
from netjail.linux.peers import peer_of
from netjail.text import quoted

if TYPE_CHECKING:  # `exec` must start fast
    from netjail.host.control.messages import ControlRequest

_GREETING_SECONDS = 2.0
_ANSWER_SECONDS = 30.0
_LISTED = re.compile(rf" @{NAME_PREFIX}([0-9]+)/([0-9a-f]{{8}})$".encode(), re.MULTILINE)


class RunningJail:
    def __init__(self, uid: int, jail_id: str) -> None:
        self.uid, self.id = uid, jail_id
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(_GREETING_SECONDS)
        self.socket.connect(f"\0{NAME_PREFIX}{uid}/{jail_id}")
        self.pid, owner = peer_of(self.socket)
        if owner != uid:  # anyone can bind any abstract name
            raise PermissionError
        self._buffer = b""
        self.status: dict[str, Any] = {}  # stays empty if the jail is stopped, as by Ctrl-Z
        with suppress(TimeoutError):
            self.status = self._message()

    def ask(
        self, request: "ControlRequest", seconds: float | None = _ANSWER_SECONDS
    ) -> dict[str, Any]:
        self.socket.settimeout(seconds)
        try:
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


def running_jails(preferred_id: str = "") -> Iterator[RunningJail]:
    """The user's own; for root, everyone's. If one has this id, the others are not troubled."""
    with open("/proc/net/unix", "rb") as file:
        names = sorted(set(_LISTED.findall(file.read())))
    for uid, jail_id in [x for x in names if x[1].decode() == preferred_id] or names:
        if os.geteuid() in (0, int(uid)):
            with suppress(OSError, ValueError, RecursionError):  # it has just ended, or is no jail
                yield RunningJail(int(uid), jail_id.decode())


def find_jail(wanted: str) -> RunningJail:
    """By name, id, or the start of an id."""
    jails = list(running_jails(preferred_id=wanted))
    found = [jail for jail in jails if wanted in (jail.id, jail.status.get("name"))]
    found = found or [jail for jail in jails if wanted and jail.id.startswith(wanted)]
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
