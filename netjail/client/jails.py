"""Finds running jails and talks to them."""

import errno
import os
import re
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from netjail.client.protocol import (
    CONTROL_PREFIX,
    NAMED_PREFIX,
    Answer,
    Describe,
    Logged,
    Refusal,
    Request,
    key_of,
)
from netjail.errors import NetjailError
from netjail.linux.channel import Channel, Message
from netjail.linux.peers import peer_of
from netjail.linux.steps import StepFailed
from netjail.text import quoted

STARTING_PREFIX = "netjail/starting/"
_STARTING_SECONDS = 30.0
_LISTENING_SECONDS = 2.0
_RETRY_SECONDS = 0.01
_STATUS_SECONDS = 2.0
_ANSWER_SECONDS = 30.0
_MAX_REPLY_BYTES = 4 * 1024 * 1024  # root hears from whatever any user has put at a jail's address
_MAX_LINES_AT_ONCE = 256
_BROKEN = (OSError, EOFError, StepFailed, ValueError, TypeError, RecursionError)
_LISTED = re.compile(rf" @{CONTROL_PREFIX}([0-9]+)/([0-9a-f]{{8}})$".encode(), re.MULTILINE)
_NAMED = re.compile(rf" @{NAMED_PREFIX}([0-9]+)/([0-9a-f]+)/([0-9a-f]+)$".encode(), re.MULTILINE)

_Listing = dict[tuple[int, str], set[str]]  # by uid and id, the keys of the names that it may have


def connect(uid: int, jail_id: str, seconds: float | None) -> Channel:
    end = socket.socket(socket.AF_UNIX)
    try:
        end.settimeout(seconds)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # which tells a command's id
        end.connect(f"\0{CONTROL_PREFIX}{uid}/{jail_id}")
        if peer_of(end).uid != uid:  # anyone can bind any abstract name
            raise ConnectionRefusedError
    except OSError:
        end.close()
        raise
    return Channel(end, _MAX_REPLY_BYTES)


class RunningJail:
    def __init__(self, uid: int, jail_id: str) -> None:
        """Raises OSError if the jail has ended, or what is at its address is no jail."""
        self.uid, self.id = uid, jail_id
        self._channel = connect(uid, jail_id, _STATUS_SECONDS)
        self._channel.takes_descriptors = False  # or a false jail could use up all of ours
        self.pid = peer_of(self._channel.socket).pid
        self.status: dict[str, Any] = {}  # stays empty if the jail is stopped, as by Ctrl-Z
        try:
            self._channel.send(Describe())
            with suppress(TimeoutError):
                self.status = {} if _is_stopped(self.pid) else self._answer()
        except (*_BROKEN, NetjailError):
            self.close()
            raise ConnectionResetError from None

    def ask(self, request: Request, seconds: float | None = _ANSWER_SECONDS) -> dict[str, Any]:
        self._channel.socket.settimeout(seconds)
        try:
            self.status = self.status or self._answer()  # or that would be taken for the answer
            self._channel.send(request)
            return self._answer()
        except _BROKEN:
            raise NetjailError(f"jail {self.id} ended or did not answer; see: netjail ps") from None

    def failure(self) -> str:
        """Why a jail that is ending has failed, if it has and says so soon."""
        self._channel.socket.settimeout(_STATUS_SECONDS)
        with suppress(*_BROKEN):
            return str(self._receive(Refusal).text)
        return ""

    def next_lines(self) -> list[str]:
        """After `Watch`: waits for an event, and takes those that have come with it."""
        lines: list[str] = []
        self._channel.socket.setblocking(True)
        with suppress(*_BROKEN):
            while len(lines) < _MAX_LINES_AT_ONCE:
                lines.append(str(self._receive(Logged).line))
                self._channel.socket.setblocking(False)
        if not lines:
            raise NetjailError("the jail was killed, or ran too far ahead; watch again")
        return lines

    def wait_for_exit(self) -> None:
        """After `Stop`: until the supervisor has exited, and its ports are free."""
        with suppress(OSError):
            self._channel.socket.recv(1)

    def fileno(self) -> int:
        return self._channel.socket.fileno()

    def close(self) -> None:
        self._channel.close()

    def _answer(self) -> dict[str, Any]:
        reply = self._receive(Answer, Refusal)
        if isinstance(reply, Refusal):
            raise NetjailError(str(reply.text))
        assert isinstance(reply, Answer)
        return dict(reply.fields)

    def _receive(self, *expected: type[Message]) -> Message:
        return self._channel.receive(*expected).message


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
            with suppress(OSError):
                yield RunningJail(uid, jail_id)


def _is_stopped(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"T")
    return False
