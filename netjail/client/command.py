"""The caller's end of a later command."""

import socket
from collections.abc import Sequence
from contextlib import suppress

from netjail.client.protocol import EXEC_PREFIX
from netjail.errors import SetupError
from netjail.jail.command_messages import CommandReady, ExecSpec, Executed, Exited, Stopped
from netjail.linux.channel import Channel
from netjail.linux.peers import peer_of
from netjail.linux.steps import Step, StepFailed

_FIXES: dict[str, str] = {
    Step.WORKING_FOLDER: "; start in a folder that the jail can see and enter",
    Step.PROCESS: "; end some of the jail's processes, or raise its limits",
}


class JailEnded(SetupError):
    def __init__(self, jail_id: str) -> None:
        super().__init__(f"jail {jail_id} has ended, and the command with it; start it again")


class RemoteCommand:
    def __init__(self, uid: int, jail_id: str, spec: ExecSpec, descriptors: Sequence[int]) -> None:
        self.pid = 0  # as this process sees it
        self.terminal: int | None = None
        self._jail_id = jail_id
        self.socket = socket.socket(socket.AF_UNIX)
        self._channel = Channel(self.socket)
        try:
            self.socket.setblocking(True)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            self.socket.connect(f"\0{EXEC_PREFIX}{uid}/{jail_id}")
            if peer_of(self.socket).uid != uid:  # anyone can bind the name of a jail that is gone
                raise ConnectionRefusedError
            self._channel.send(spec, descriptors)
        except OSError as error:
            self.socket.close()
            if isinstance(error, ConnectionError):
                raise JailEnded(jail_id) from None
            raise

    def receive(self) -> CommandReady | Executed | Stopped | Exited:
        """Raises JailEnded, or StepFailed if the command could not be started."""
        try:
            received = self._channel.receive(CommandReady, Executed, Stopped, Exited)
        except EOFError:
            raise JailEnded(self._jail_id) from None
        except StepFailed as failure:
            cause = failure.cause + _FIXES.get(failure.step, "")
            raise StepFailed(failure.step, cause, failure.code) from None
        message = received.message
        assert isinstance(message, CommandReady | Executed | Stopped | Exited)
        if isinstance(message, CommandReady):
            self.pid = received.sender
            self.terminal = next(iter(received.descriptors), None)
        return message

    def order(self, signal_or_detach: int) -> None:
        with suppress(OSError):  # it has ended, and `receive` will say how
            self.socket.send(bytes([signal_or_detach]), socket.MSG_NOSIGNAL)
