"""PID 1 of the jail: makes the mounts, confines itself, and then starts commands."""

import os
import signal
import socket
import sys
from contextlib import suppress

from netjail.jail.command.interpreter import EXE, Interpreter
from netjail.jail.init import landlock, mounting, seccomp
from netjail.jail.init.commands import Commands
from netjail.jail.init.privileges import drop_privileges
from netjail.jail.messages import WHY_PATH, InitReady, JailSpec, ViewMade
from netjail.linux import calls
from netjail.linux.caller import Inheritance
from netjail.linux.channel import Channel
from netjail.linux.paths import held
from netjail.linux.seccomp import number_of
from netjail.linux.steps import Step, step
from netjail.linux.system_files import read_system_file


def main(supervisor: Channel, inheritance: Inheritance) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # with no handlers, PID 1 is deaf to the jail
    jail = supervisor.receive(JailSpec).message
    _start_pids_at_random()
    with step(Step.PROCESS):
        own_program = os.readlink(EXE)
    view = mounting.set_up(jail)
    with step(Step.PROCESS):
        interpreter = Interpreter(own_program, jail.uid, number_of("execveat"))
        with held(os.open("/proc/self/ns/mnt", os.O_RDONLY)) as namespace:
            supervisor.send(ViewMade(), [view.root, view.backstage, view.here, namespace])
        view.close()  # no process of the jail may hold a way backstage
        handles = [os.open("/proc", os.O_RDONLY)]
        requests, supervisors_end = socket.socketpair()
        handles.append(supervisors_end.detach())
        if jail.nested_sandboxes:
            handles.append(_listen_for_why())
    has_landlock = _confine(jail)
    with step(Step.PROCESS):
        inheritance.release_descriptors()
        for number in set(inheritance.descriptors) - {0, 1, 2}:
            os.close(number)  # room for them to come again, with the first command
    supervisor.send(InitReady(has_landlock), handles)
    for handle in handles:
        os.close(handle)
    Commands(Channel(requests), interpreter).serve()


def _confine(jail: JailSpec) -> bool:
    """Once, for every command. In Landlock domains of their own they could not share a socket.

    Returns whether Landlock is in force.
    """
    drop_privileges(jail)
    with step(Step.KEYRING):
        seccomp.leave_callers_keyring()
    with step(Step.PROCESS):  # a change of user undoes both of these
        calls.prctl(calls.PR_SET_DUMPABLE, 0)
        calls.prctl(calls.PR_SET_PDEATHSIG, signal.SIGKILL)
    # Landlock forbids mounting, so it cannot be had together with nested sandboxes.
    has_landlock = not jail.nested_sandboxes and landlock.close_host_sockets(jail.open_sockets)
    seccomp.install(allow_mounts=jail.nested_sandboxes)
    sys.meta_path.clear()  # from here on, any file may be a command's work
    return has_landlock


def _start_pids_at_random() -> None:
    """Or two jails would both be PID 2, and write the same /tmp/hsperfdata or tmp.$$."""
    highest = int(read_system_file("/proc/sys/kernel/pid_max") or 32768)
    first = 2 + int.from_bytes(os.urandom(4)) % (highest * 3 // 4)
    with suppress(FileNotFoundError, PermissionError):  # no CONFIG_CHECKPOINT_RESTORE
        calls.write_setting("/proc/sys/kernel/ns_last_pid", str(first))  # this namespace's alone


def _listen_for_why() -> int:
    os.makedirs(os.path.dirname(WHY_PATH), exist_ok=True)
    listener = socket.create_server(WHY_PATH, family=socket.AF_UNIX)
    os.chmod(WHY_PATH, 0o666)
    return listener.detach()
