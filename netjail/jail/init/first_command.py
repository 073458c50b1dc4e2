"""Init's side of the first command, whose end is the end of the jail."""

import os

from netjail.jail.command import first
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command_messages import CommandSpec, Executed, Exited, Stopped
from netjail.jail.init.keyboard import KeyboardListener
from netjail.linux.caller import Inheritance
from netjail.linux.channel import Channel, fork


class FirstCommand:
    def __init__(
        self,
        supervisor: Channel,
        wanted: CommandSpec,
        inheritance: Inheritance,
        interpreter: Interpreter,
    ) -> None:
        self._supervisor = supervisor
        self._exec_result, exec_errors = os.pipe()
        self.pid = fork(
            supervisor,
            lambda: first.main(supervisor, wanted, inheritance, interpreter, exec_errors),
        )
        os.close(exec_errors)
        inheritance.release_descriptors()  # or the listener would hold them
        self._keyboard = KeyboardListener(supervisor, self.pid) if wanted.has_terminal else None

    def report_exec(self) -> None:
        self._supervisor.send(Executed(int.from_bytes(os.read(self._exec_result, 1))))
        os.close(self._exec_result)

    def report_stop(self, number: int) -> None:
        self._supervisor.send(Stopped(number))

    def report_exit(self, status: int) -> None:
        if self._keyboard:
            self._keyboard.dismiss()
        leftovers = sum(name.isdigit() for name in os.listdir("/proc")) - 1
        self._supervisor.send(Exited(status, leftovers))
