"""Further machines in the lab, for tests of a cluster. Each is linked to the world alone."""

import os
import subprocess
from pathlib import Path

from . import kernel, network
from .processes import Command, Runner, arguments
from .programs import PYTHON, find


class Node(Runner):
    """Runs commands on a machine that has its own network, processes, /tmp and /dev/shm.

    Of the lab's /tmp it sees only its work folder and `shared`.
    """

    def __init__(
        self, number: int, work: Path, authority: Path, world: int, shared: list[Path]
    ) -> None:
        super().__init__(work, authority)
        self.address = f"10.1.{number}.2"
        self._world, self._link = world, f"to-node-{number}"
        self._network = network.add_node(world, self._link, self.address, f"10.1.{number}.1")
        namespaces = [find("unshare"), "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with kernel.in_network(self._network), kernel.passing_on_capabilities():
            self._holder = subprocess.Popen(
                [*namespaces, PYTHON, "-m", "tests.lab.node_init", work, *shared],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        if not self._holder.stdout.readline():
            raise RuntimeError(f"node {number} did not start; its error is above")

    def popen(self, command: Command, **options) -> subprocess.Popen:
        """As the unprivileged user, in the work folder."""
        own = f"/proc/{self._holder.pid}/ns"
        enter = [f"--net={own}/net", f"--mount={own}/mnt", f"--pid={own}/pid_for_children"]
        drop = ["--inh-caps=-all", "--ambient-caps=-all"]
        if has_root := os.getuid() == 0:
            drop += [f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        words = ["nsenter", *enter, "setpriv", *drop, "env", f"--chdir={self.work}"]
        with kernel.passing_on_capabilities():
            return super().popen([*words, *arguments(command)], as_root=has_root, **options)

    def close(self) -> None:
        """When the node's first process ends, the kernel ends all the others."""
        self._holder.communicate()
        super().close()
        network.ip(self._world, f"link delete {self._link}")
        os.close(self._network)
