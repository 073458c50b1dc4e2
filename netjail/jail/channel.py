"""Messages between the supervisor and the jail's processes: JSON, with descriptors beside it."""

import errno
import json
import os
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from netjail.errors import EXIT_NETJAIL_FAILED
from netjail.jail.steps import StepFailed

_LENGTH = struct.Struct("=I")
_ANCILLARY_BYTES = 256


class Message(NamedTuple):
    kind: str
    body: Any
    descriptors: list[int]
    sender: int  # a process id as the receiver sees it


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        return cls(ours), cls(theirs)

    def send(self, kind: str, body: Any = None, descriptors: Sequence[int] = ()) -> None:
        payload = json.dumps([kind, body]).encode()
        data = _LENGTH.pack(len(payload)) + payload
        # A peer that died has left its reason for the next `receive`.
        with suppress(ConnectionError):
            sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
            self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self) -> Message:
        """The next message. Raises what the peer raised, or EOFError when it is gone."""
        try:
            header, ancillary, flags, _ = self.socket.recvmsg(
                _LENGTH.size, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
            )
        except ConnectionError:
            raise EOFError from None
        kind, body = json.loads(self._read(_LENGTH.unpack(header or self._read(1))[0]))
        if kind == "failed":
            raise StepFailed(*body)
        if flags & socket.MSG_CTRUNC:
            raise StepFailed("receive a socket", os.strerror(errno.EMFILE), errno.EMFILE)
        numbers = {name: memoryview(data).cast("i").tolist() for _, name, data in ancillary}
        sender = numbers.get(socket.SCM_CREDENTIALS, [0])[0]
        return Message(kind, body, numbers.get(socket.SCM_RIGHTS, []), sender)

    def report(self, error: Exception) -> None:
        if not isinstance(error, StepFailed):
            error = StepFailed("set up the jail", f"{type(error).__name__}: {error}")
        self.send("failed", [error.step, error.cause, error.code])

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data


def fork(channel: Channel, main: Callable[[], None]) -> int:
    """Run `main` in a child, which reports a failure on the channel and never returns."""
    return os.fork() or _run_child(channel, main)


def _run_child(channel: Channel, main: Callable[[], None]) -> NoReturn:
    status = EXIT_NETJAIL_FAILED
    try:
        main()
        status = 0
    except EOFError:
        pass  # the supervisor is gone
    except Exception as error:
        channel.report(error)
    finally:
        os._exit(status)
