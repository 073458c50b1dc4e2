"""PID 1 of the jail: starts the command, reaps orphans and reports. It holds nothing of value."""

import os
import signal
from contextlib import suppress

from netjail.jail import command, linux, mounts
from netjail.jail.caller import Inheritance
from netjail.jail.channel import Channel, fork
from netjail.jail.keyboard import KeyboardWitness
from netjail.jail.spec import JailSpec
from netjail.jail.steps import Step, step


def main(supervisor: Channel, inheritance: Inheritance) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # with no handlers, PID 1 is deaf to the jail
    spec = JailSpec(*supervisor.receive().body)
    mounts.set_up(spec)
    with step(Step.PROCESS):
        mount_namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        exec_result, exec_errors = os.pipe()  # closed, with nothing written, by a good exec
        command_pid = fork(
            supervisor, lambda: command.main(supervisor, spec, inheritance, exec_errors)
        )
        os.close(exec_errors)
        inheritance.release_descriptors()
        with step(Step.PRIVILEGES):
            linux.set_capabilities(())
        witness = KeyboardWitness(supervisor, command_pid) if spec.has_terminal else None
    supervisor.send("watching", descriptors=[mount_namespace])
    os.close(mount_namespace)
    supervisor.send("exec", int.from_bytes(os.read(exec_result, 1)))
    os.close(exec_result)
    status = _wait_for(command_pid, supervisor)
    if witness:
        witness.dismiss()
    supervisor.send("exited", [status, _count_leftovers()])


def _wait_for(command_pid: int, supervisor: Channel) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid != command_pid:
            continue
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        supervisor.send("stopped", os.WSTOPSIG(status))


def _count_leftovers() -> int:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(name.isdigit() for name in os.listdir("/proc")) - 1
