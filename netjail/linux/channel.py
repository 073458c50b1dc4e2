"""Typed messages between netjail's processes. Each is a NamedTuple, sent as JSON."""

import array  # noqa: F401  (socket.send_fds imports it, and by then nothing can be imported)
import errno
import json
import os
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, NoReturn, TypeVar

from netjail.errors import EXIT_NETJAIL_FAILED
from netjail.linux.steps import StepFailed

_LENGTH = struct.Struct("=I")
MAX_DESCRIPTORS = 253  # in one message; the kernel's limit
_ANCILLARY_BYTES = 2048
_CREDENTIALS_BYTES = socket.CMSG_SPACE(12)  # with SO_PASSCRED, these come first
_READ_BYTES = 256 * 1024


Message = TypeVar("Message", bound=tuple[object, ...], covariant=True)


class Received(NamedTuple, Generic[Message]):
    message: Message
    descriptors: list[int]
    sender: int  # a process id as the receiver sees it


class _Failed(NamedTuple):
    step: str
    cause: str
    code: int | None


class _Part:
    """As much of a message as has come."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.descriptors: list[int] = []
        self.sender = 0
        self.lacks_descriptors = False

    def missing(self) -> int:
        length: int = _LENGTH.unpack_from(self.data)[0] if len(self.data) >= _LENGTH.size else 0
        return _LENGTH.size + length - len(self.data)

    def discard(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class Channel:
    def __init__(self, end: socket.socket, max_bytes: int | None = None) -> None:
        """A message of more than `max_bytes` raises ValueError, and no other can follow it."""
        self.socket = end
        self.takes_descriptors = True  # otherwise the kernel drops them, and the message fails
        self._max_bytes = max_bytes
        self._part = _Part()

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        return cls(ours), cls(theirs)

    def send(self, message: tuple[object, ...], descriptors: Sequence[int] = ()) -> None:
        data = packed(message)
        # A peer that died has left its reason for the next `receive`.
        with suppress(ConnectionError):
            sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
            if sent < len(data):
                self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self, *expected: type[Message]) -> Received[Message]:
        """The next message. Raises what the peer raised, or EOFError when it is gone.

        If the socket does not block, BlockingIOError means to call again. What came is kept.
        """
        while missing := self._part.missing():
            if self._max_bytes is not None and missing > self._max_bytes:
                raise ValueError("the message is too long")
            self._read(min(missing, _READ_BYTES))
        part, self._part = self._part, _Part()
        try:
            message = _unpacked(part.data[_LENGTH.size :], expected)
            if part.lacks_descriptors:
                raise StepFailed("receive a socket", os.strerror(errno.EMFILE), errno.EMFILE)
        except Exception:
            part.discard()
            raise
        return Received(message, part.descriptors, part.sender)

    def report(self, error: Exception) -> None:
        if not isinstance(error, StepFailed):
            error = StepFailed("set up the jail", f"{type(error).__name__}: {error}")
        self.send(_Failed(error.step, error.cause, error.code))

    def close(self) -> None:
        self._part.discard()
        self.socket.close()

    def _read(self, most: int) -> None:
        try:
            room = _ANCILLARY_BYTES if self.takes_descriptors else _CREDENTIALS_BYTES
            data, ancillary, flags, _ = self.socket.recvmsg(most, room, socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        numbers = {name: memoryview(value).cast("i").tolist() for _, name, value in ancillary}
        part = self._part
        part.data += data
        part.descriptors += numbers.get(socket.SCM_RIGHTS, [])
        part.sender = part.sender or numbers.get(socket.SCM_CREDENTIALS, [0])[0]
        part.lacks_descriptors |= bool(flags & socket.MSG_CTRUNC)


def packed(message: tuple[object, ...]) -> bytes:
    payload = json.dumps([type(message).__name__, message]).encode()
    return _LENGTH.pack(len(payload)) + payload


def _unpacked(payload: bytearray, expected: Sequence[type[Message]]) -> Message:
    name, fields = json.loads(payload.decode())  # or it might import a codec
    if name == _Failed.__name__:
        raise StepFailed(*fields)
    kind = next((each for each in expected if each.__name__ == name), None)
    if kind is None:
        raise StepFailed("keep the jail", "one of its processes sent a message out of turn")
    return kind(*fields)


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
