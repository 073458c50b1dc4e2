"""The first command's process. It has all that it inherits from init already."""

import os

from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command.program import become
from netjail.jail.command_messages import CommandReady, CommandSpec, Start
from netjail.linux.caller import Inheritance
from netjail.linux.channel import Channel


def main(
    supervisor: Channel,
    command: CommandSpec,
    inheritance: Inheritance,
    interpreter: Interpreter,
    exec_errors: int,
) -> None:
    os.setpgid(0, 0)  # or `kill 0` would reach the caller's whole process group
    for descriptor in command.withheld_descriptors:
        os.close(descriptor)
    supervisor.send(CommandReady())
    supervisor.receive(Start)
    inheritance.restore_signals()
    become(command, interpreter, exec_errors)
