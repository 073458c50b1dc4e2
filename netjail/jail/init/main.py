"""PID 1 of the jail: starts the command, reaps orphans and reports. It holds nothing of value."""

import os
import signal
from contextlib import suppress

from netjail.jail.command import main as command
from netjail.jail.init import view
from netjail.jail.init.keyboard import KeyboardListener
from netjail.jail.messages import CommandSpec, Executed, Exited, InitReady, JailSpec, Stopped
from netjail.linux import calls
from netjail.linux.caller import Inheritance
from netjail.linux.channel import Channel, fork
from netjail.linux.steps import Step, step


def main(supervisor: Channel, inheritance: Inheritance) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # with no handlers, PID 1 is deaf to the jail
    jail = supervisor.receive(JailSpec).message
    view.set_up(jail)
    wanted = supervisor.receive(CommandSpec).message
    with step(Step.PROCESS):
        mount_namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        calls.prctl(calls.PR_SET_DUMPABLE, 0)
        exec_result, exec_errors = os.pipe()  # closed, with nothing written, by a good exec
        command_pid = fork(
            supervisor, lambda: command.main(supervisor, jail, wanted, inheritance, exec_errors)
        )
        os.close(exec_errors)
        inheritance.release_descriptors()
        with step(Step.PRIVILEGES):
            calls.set_capabilities(())
        keyboard = KeyboardListener(supervisor, command_pid) if wanted.has_terminal else None
    supervisor.send(InitReady(), [mount_namespace])
    os.close(mount_namespace)
    supervisor.send(Executed(int.from_bytes(os.read(exec_result, 1))))
    os.close(exec_result)
    status = _wait_for(command_pid, supervisor)
    if keyboard:
        keyboard.dismiss()
    supervisor.send(Exited(status, _count_leftovers()))


def _wait_for(command_pid: int, supervisor: Channel) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid != command_pid:
            continue
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        supervisor.send(Stopped(os.WSTOPSIG(status)))


def _count_leftovers() -> int:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(name.isdigit() for name in os.listdir("/proc")) - 1
