"""The caller's end of a later command."""

from collections.abc import Sequence
from contextlib import suppress

from netjail.client.jails import connect
from netjail.client.protocol import Refusal
from netjail.errors import SetupError
from netjail.jail.command_messages import (
    CommandReady,
    Detach,
    ExecSpec,
    Executed,
    Exited,
    Signal,
    Stopped,
)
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
        try:
            self._channel = connect(uid, jail_id, seconds=None)
        except ConnectionError:
            raise JailEnded(jail_id) from None
        self.socket = self._channel.socket
        try:
            self._channel.send(spec, descriptors)
        except OSError:
            self.socket.close()
            raise

    def receive(self) -> CommandReady | Executed | Stopped | Exited:
        """Raises JailEnded, or StepFailed if the command could not be started."""
        try:
            received = self._channel.receive(CommandReady, Executed, Stopped, Exited, Refusal)
        except EOFError:
            raise JailEnded(self._jail_id) from None
        except StepFailed as failure:
            cause = failure.cause + _FIXES.get(failure.step, "")
            raise StepFailed(failure.step, cause, failure.code) from None
        message = received.message
        if isinstance(message, Refusal):
            raise StepFailed(Step.COMMAND, message.text)
        assert isinstance(message, CommandReady | Executed | Stopped | Exited)
        if isinstance(message, CommandReady):
            self.pid = received.sender
            self.terminal = next(iter(received.descriptors), None)
        return message

    def send_signal(self, number: int) -> None:
        with suppress(OSError):  # it has ended, and `receive` will say how
            self._channel.send(Signal(number))

    def detach(self) -> None:
        with suppress(OSError), self.socket:
            self._channel.send(Detach())
