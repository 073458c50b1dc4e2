"""The supervisor's handle on a jail."""

import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from netjail.host.diagnosis import diagnose
from netjail.jail.keeper import main as keeper
from netjail.jail.messages import (
    REJECTED_GROUP,
    Done,
    EndProcesses,
    IdsMapped,
    InitReady,
    JailSpec,
    Listen,
    ListenAbstract,
    LoadRuleset,
    NewMarkingSocket,
    NewSocket,
    OpenNflog,
    ReadCounter,
    ViewMade,
    Watch,
)
from netjail.linux import caller, calls
from netjail.linux.channel import Channel, Message, Received, fork
from netjail.linux.identities import map_ids
from netjail.linux.steps import Step, StepFailed, step


class JailHandle:
    """Forks at once, so that the jail is set up while the supervisor loads the policy."""

    def __init__(self, not_for_the_jail: Sequence[int] = ()) -> None:
        self._not_for_the_jail = not_for_the_jail
        for descriptor in not_for_the_jail:
            os.set_inheritable(descriptor, False)
        caller.occupy_closed_streams()
        self.inheritance = caller.Inheritance()
        self.has_landlock = False
        self._rejected_before_nflog = 0
        self._failure: StepFailed | None = None
        self._on_reply: Callable[[Received[Done] | StepFailed], None] | None = None
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            self._fork_keeper()
        except StepFailed as failure:
            raise diagnose(failure) from None
        try:
            _reply(self._keeper, Done)
            with step(Step.ID_MAP):
                map_ids(self.keeper_pid)
            self._keeper.send(IdsMapped())
        except StepFailed as failure:
            self._failure = failure  # `--help` and policy errors come first

    def build(self, jail: JailSpec, ruleset: str) -> None:
        """Finish the set-up. Init is then confined, and takes commands."""
        if self._failure:
            raise self._failure
        self.init.send(jail)
        self.load_ruleset(ruleset)
        view = _reply(self.init, ViewMade).descriptors
        try:
            self._start_watcher(jail, view)
        finally:  # if init has failed, that is the cause, and the watcher has only missed it
            ready, (self._proc, *sockets), _ = _reply(self.init, InitReady)
        self.has_landlock = ready.has_landlock
        self.commands, *self.why_listeners = map(as_socket, sockets)

    def _start_watcher(self, jail: JailSpec, descriptors: list[int]) -> None:
        with step(Step.SUPERVISOR):
            self.watcher, theirs = Channel.pair()
        self._ask(Watch(jail.protection), [*descriptors, theirs.socket.fileno()])
        theirs.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def load_ruleset(self, ruleset: str) -> None:
        self._ask(LoadRuleset(ruleset))

    def rejected_packets(self) -> int:
        """Since `open_nflog`. Earlier ones are the kernel's own: no command was running yet."""
        return self._ask(ReadCounter("rejected")).message.number - self._rejected_before_nflog

    def diverted_associations(self) -> int:
        return self._ask(ReadCounter("associations")).message.number

    def listen(self, address: str, port: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """A socket bound inside the jail. It keeps that namespace wherever it is used."""
        return self._socket(Listen(address, port, kind))

    def listen_abstract(self, name: str) -> socket.socket:
        return self._socket(ListenAbstract(name))

    def new_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        return self._socket(NewSocket(family, kind, protocol))

    def new_marking_socket(self, family: int, mark: int) -> socket.socket:
        return self._socket(NewMarkingSocket(family, mark))

    def open_nflog(self, group: int) -> socket.socket:
        nflog = self._socket(OpenNflog(group))
        if group == REJECTED_GROUP:
            self._rejected_before_nflog += self.rejected_packets()
        return nflog

    def open_proc(self) -> int:
        """The jail's own /proc."""
        with step(Step.SUPERVISOR):
            return os.open(".", os.O_RDONLY, dir_fd=self._proc)

    def signal_all(self, number: int) -> int:
        """To every process in the jail but init. Returns how many there were."""
        names = [name for name in os.listdir(self._proc) if name.isdigit() and name != "1"]
        for name in names:
            with suppress(OSError), ExitStack() as stack:  # it may have just ended
                process = os.open(name, os.O_RDONLY, dir_fd=self._proc)
                stack.callback(os.close, process)
                calls.send_signal(process, number)
        return len(names)

    def end_processes(self) -> None:
        """Return once nothing runs in the jail. Its network stays."""
        self._ask(EndProcesses())

    @property
    def keeper_descriptor(self) -> int:
        return self._keeper.socket.fileno()

    def post(
        self,
        request: tuple[object, ...],
        descriptors: Sequence[int],
        on_reply: Callable[[Received[Done] | StepFailed], None],
    ) -> None:
        """Ask the keeper without waiting. Call `collect` when its descriptor is readable."""
        assert self._on_reply is None
        self._keeper.send(request, descriptors)
        self._on_reply = on_reply

    def collect(self) -> None:
        on_reply, self._on_reply = self._on_reply, None
        if on_reply:
            self._keeper.socket.setblocking(True)  # libuv changes that for whatever it watches
            try:
                reply = _reply(self._keeper, Done)
            except StepFailed as failure:
                on_reply(failure)
            else:
                on_reply(reply)

    def close(self) -> None:
        self.init.close()
        self._keeper.close()
        with suppress(ChildProcessError):
            os.waitpid(self.keeper_pid, 0)

    def _fork_keeper(self) -> None:
        with step(Step.PROCESS):
            caller.require_spare_descriptors()
            self._keeper, keeper_end = Channel.pair()
            self.init, init_end = Channel.pair()
            self.keeper_pid = fork(keeper_end, lambda: self._become_keeper(keeper_end, init_end))
        keeper_end.close()
        init_end.close()

    def _become_keeper(self, keeper_end: Channel, init_end: Channel) -> None:
        self._keeper.close()
        self.init.close()
        for descriptor in self._not_for_the_jail:
            os.close(descriptor)
        keeper.main(keeper_end, init_end, self.inheritance)

    def _ask(self, request: tuple[object, ...], descriptors: Sequence[int] = ()) -> Received[Done]:
        """It blocks, so while the jail runs use `KeeperRequests`."""
        self.collect()  # the keeper answers in order
        self._keeper.send(request, descriptors)
        return _reply(self._keeper, Done)

    def _socket(self, request: tuple[object, ...]) -> socket.socket:
        return as_socket(self._ask(request).descriptors[0])


def as_socket(descriptor: int) -> socket.socket:
    made = socket.socket(fileno=descriptor)
    made.setblocking(False)
    return made


def _reply(channel: Channel, *expected: type[Message]) -> Received[Message]:
    try:
        return channel.receive(*expected)
    except EOFError:
        raise StepFailed("keep the jail", "one of its processes was killed") from None
