"""Building the lab round the calling process."""

import itertools
import os
import sys
from functools import cached_property
from pathlib import Path

from . import kernel, mounts, network, reaper
from .certificates import Authority
from .nginx import Nginx
from .node import Node
from .processes import Runner
from .world import World

REPOSITORY = Path(__file__).resolve().parents[2]
CODE_FOLDERS = (REPOSITORY, Path(sys.prefix), Path(sys.base_prefix))


class Lab:
    """Making one moves this process into the lab's host namespace, for good.

    `capture=False` leaves out the packet record, which would slow a benchmark.
    """

    entered: "Lab | None" = None  # in a worker that was started inside one

    def __init__(self, capture: bool = True) -> None:
        if len(os.listdir("/proc/self/task")) > 1:
            raise RuntimeError("enter the lab before starting threads: they would stay outside")
        os.umask(0o022)  # the unprivileged user reads what this process writes
        self.has_root = os.getuid() == 0
        if not self.has_root:
            _enter_user_namespace()
        self.host_namespace, world_namespace = network.build()
        self._world_namespace = world_namespace
        self._node_numbers = itertools.count(1)
        self.scratch = mounts.build()
        reaper.start((self.host_namespace, world_namespace), self.scratch)
        if self.has_root:
            for path in CODE_FOLDERS:
                mounts.open_way_to(path)
        self.ca = Authority(self.scratch / "ca")
        self.world = World(world_namespace, self.ca, self.runner(), capture)

    def runner(self) -> Runner:
        """A runner with a new work folder."""
        return Runner(self._work_folder(), self.ca.certificate)

    def node(self) -> Node:
        """A runner on a new machine. Close it when the test ends."""
        number, authority = next(self._node_numbers), self.ca.certificate
        shared = [authority.parent, *CODE_FOLDERS]
        return Node(number, self._work_folder(), authority, self._world_namespace, shared)

    def _work_folder(self) -> Path:
        work = mounts.new_folder(self.scratch, "work-")
        work.chmod(0o755)
        return work

    @cached_property
    def nginx(self) -> Nginx:
        """Started on first use."""
        return Nginx(self.world, self.ca, self.runner())

    def write_etc(self, name: str, text: str) -> None:
        """Change the host side's resolv.conf, hosts or nsswitch.conf until the next reset."""
        if name not in mounts.ETC:
            raise ValueError(f"the lab has no /etc/{name} of its own")
        (self.scratch / "etc" / name).write_text(text)

    def reset(self) -> None:
        network.check_links(network.HOST_LINK)
        for name, text in mounts.ETC.items():
            self.write_etc(name, text)
        self.world.reset()


def _enter_user_namespace() -> None:
    """Keep the caller's ids: this process gains capabilities, and loses them on any exec."""
    uid, gid = os.getuid(), os.getgid()
    kernel.unshare(kernel.CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
