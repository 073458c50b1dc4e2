"""The keeper: makes the namespaces, then does for the supervisor what must be done inside them."""

import os
import signal
import socket
from contextlib import suppress

from netjail.errors import EXIT_NETJAIL_FAILED
from netjail.jail.init import main as init
from netjail.jail.keeper import sockets
from netjail.jail.keeper.nft import Firewall
from netjail.jail.keeper.watcher import Watcher
from netjail.jail.messages import (
    Done,
    EndProcesses,
    IdsMapped,
    Listen,
    ListenAbstract,
    LoadRuleset,
    NewMarkingSocket,
    NewSocket,
    OpenNflog,
    Protection,
    ReadCounter,
    Watch,
)
from netjail.linux import calls
from netjail.linux.caller import Inheritance
from netjail.linux.channel import Channel, fork
from netjail.linux.steps import Step, StepFailed, step

_REQUESTS = (
    LoadRuleset,
    ReadCounter,
    Listen,
    ListenAbstract,
    NewMarkingSocket,
    NewSocket,
    OpenNflog,
    Watch,
    EndProcesses,
)


def main(supervisor: Channel, init_channel: Channel, inheritance: Inheritance) -> None:
    os.setpgid(0, 0)  # signals for the caller's group are the supervisor's to pass on
    # systemd signals every process of a unit at once, and our end would be the command's.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with step(Step.USER_NAMESPACE):
        calls.unshare(calls.CLONE_NEWUSER)
    supervisor.send(Done())
    supervisor.receive(IdsMapped)
    with step(Step.NETWORK_NAMESPACE):
        calls.unshare(calls.CLONE_NEWNET | calls.CLONE_NEWIPC)
    with step(Step.PROCESS):
        # A process of its own, so that pyroute2's memory is not held for the jail's life.
        interfaces_pid = fork(supervisor, _set_up_interfaces)
    with step(Step.PID_NAMESPACE):
        calls.unshare(calls.CLONE_NEWPID)
        init_pid = fork(init_channel, lambda: _become_init(supervisor, init_channel, inheritance))
    init_channel.close()
    keeper = _Keeper(init_pid)
    try:
        inheritance.release_descriptors()
        keeper.serve(supervisor, interfaces_pid)
    finally:
        keeper.end_processes()
        with suppress(ChildProcessError):
            os.wait()


def _set_up_interfaces() -> None:
    from netjail.jail.keeper import interfaces  # only this process needs pyroute2

    interfaces.set_up()


def _become_init(supervisor: Channel, init_channel: Channel, inheritance: Inheritance) -> None:
    calls.prctl(calls.PR_SET_PDEATHSIG, signal.SIGKILL)
    supervisor.close()
    init.main(init_channel, inheritance)


class _Keeper:
    def __init__(self, init_pid: int) -> None:
        self._init_pid: int | None = init_pid
        self._watcher: Watcher | None = None

    def serve(self, supervisor: Channel, interfaces_pid: int) -> None:
        firewall = Firewall()
        if status := os.waitstatus_to_exitcode(os.waitpid(interfaces_pid, 0)[1]):
            if status == EXIT_NETJAIL_FAILED:
                return  # it has said why
            raise StepFailed(Step.LINKS, "its process was killed")
        while True:
            if self._watcher:
                self._watcher.wait(supervisor)
            request, descriptors, _ = supervisor.receive(*_REQUESTS)
            try:
                result = self._carry_out(request, descriptors, firewall)
            except StepFailed as failure:
                supervisor.report(failure)
                continue
            if isinstance(result, socket.socket):
                with result:
                    supervisor.send(Done(), [result.fileno()])
            else:
                supervisor.send(Done(result))

    def _carry_out(
        self, request: object, descriptors: list[int], firewall: Firewall
    ) -> socket.socket | int:
        match request:
            case LoadRuleset(ruleset):
                firewall.load(ruleset)
            case ReadCounter(name):
                return firewall.count(name)
            case Listen(address, port, kind):
                return sockets.listen(address, port, kind)
            case ListenAbstract(name):
                return sockets.listen_abstract(name)
            case NewSocket(family, kind, protocol):
                return sockets.new_socket(family, kind, protocol)
            case NewMarkingSocket(family, mark):
                return sockets.new_marking_socket(family, mark)
            case OpenNflog(group):
                return sockets.open_nflog(group)
            case Watch(protection):
                with step(Step.FILES):
                    self._watcher = Watcher(Protection.of(protection), descriptors, self._kill)
            case EndProcesses():
                self.end_processes()
        return 0

    def end_processes(self) -> None:
        self._kill()
        if self._watcher:
            self._watcher.finish()

    def _kill(self) -> None:
        if self._init_pid is not None:
            os.kill(self._init_pid, signal.SIGKILL)
            os.waitpid(self._init_pid, 0)  # returns when the whole PID namespace is empty
            self._init_pid = None
