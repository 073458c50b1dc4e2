"""The keeper: makes the namespaces, then does for the supervisor what must be done inside them."""

import os
import signal
import socket
from contextlib import suppress

from netjail.errors import EXIT_NETJAIL_FAILED
from netjail.jail import late_covers, linux, sockets
from netjail.jail.caller import Inheritance
from netjail.jail.channel import Channel, fork
from netjail.jail.steps import Step, StepFailed, step


def main(supervisor: Channel, init_channel: Channel, inheritance: Inheritance) -> None:
    os.setpgid(0, 0)  # signals for the caller's group are the supervisor's to pass on
    with step(Step.USER_NAMESPACE):
        linux.unshare(linux.CLONE_NEWUSER)
    supervisor.send("unshared")
    supervisor.receive()
    with step(Step.NETWORK_NAMESPACE):
        linux.unshare(linux.CLONE_NEWNET | linux.CLONE_NEWIPC)
    with step(Step.PROCESS):
        # A process of its own, so that pyroute2's memory is not held for the jail's life.
        links_pid = fork(supervisor, _set_up_links)
    with step(Step.PID_NAMESPACE):
        linux.unshare(linux.CLONE_NEWPID)
        init_pid = fork(init_channel, lambda: _become_init(supervisor, init_channel, inheritance))
    init_channel.close()
    keeper = _Keeper(init_pid)
    try:
        inheritance.release_descriptors()
        keeper.serve(supervisor, links_pid)
    finally:
        keeper.end_processes()
        with suppress(ChildProcessError):
            os.wait()


# Each process imports only its own part, and all do so at the same time.
def _set_up_links() -> None:
    from netjail.jail import links

    links.set_up()


def _become_init(supervisor: Channel, init_channel: Channel, inheritance: Inheritance) -> None:
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    supervisor.close()
    from netjail.jail import init

    init.main(init_channel, inheritance)


class _Keeper:
    def __init__(self, init_pid: int) -> None:
        self._init_pid: int | None = init_pid

    def serve(self, supervisor: Channel, links_pid: int) -> None:
        from netjail.jail.nft import Firewall

        firewall = Firewall()
        if status := os.waitstatus_to_exitcode(os.waitpid(links_pid, 0)[1]):
            if status == EXIT_NETJAIL_FAILED:
                return  # it has said why
            raise StepFailed(Step.LINKS, "its process was killed")
        handlers = {
            "load_ruleset": firewall.load,
            "rejected_packets": firewall.rejected_packets,
            "listen": sockets.listen,
            "listen_abstract": sockets.listen_abstract,
            "new_socket": sockets.new_socket,
            "open_nflog": sockets.open_nflog,
            "cover_again": late_covers.cover,
            "end_processes": self.end_processes,
        }
        while True:
            request = supervisor.receive()
            try:
                result = handlers[request.kind](*request.body, *request.descriptors)  # type: ignore[operator]
            except StepFailed as failure:
                supervisor.report(failure)
                continue
            if isinstance(result, socket.socket):
                with result:
                    supervisor.send("done", descriptors=[result.fileno()])
            else:
                supervisor.send("done", result)

    def end_processes(self) -> None:
        if self._init_pid is not None:
            os.kill(self._init_pid, signal.SIGKILL)
            os.waitpid(self._init_pid, 0)  # returns when the whole PID namespace is empty
            self._init_pid = None
