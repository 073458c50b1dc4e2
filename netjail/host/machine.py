"""What a diagnosis needs to know of the machine, and of whatever netjail runs inside."""

import os
import re
import socket
import sys
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

_GVISOR_KERNEL = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # the version that it always reports
_CAP_SYS_ADMIN = 21


class Inside(Enum):
    UNKNOWN = auto()
    NETJAIL = auto()
    KUBERNETES = auto()
    PODMAN = auto()
    DOCKER = auto()
    SYSTEMD_SERVICE = auto()


class Machine(NamedTuple):
    """Settings are as their files hold them, or empty."""

    entry_point: str = "netjail"
    inside: Inside = Inside.UNKNOWN
    is_root: bool = False
    has_sys_admin: bool = False  # which root in a container lacks
    is_gvisor: bool = False
    is_filtered: bool = False  # by seccomp
    apparmor_profile: str = ""
    apparmor_restricts_userns: str = ""
    unprivileged_userns_clone: str = ""
    max_user_namespaces: str = ""

    @property
    def is_container(self) -> bool:
        return self.inside in (Inside.DOCKER, Inside.PODMAN, Inside.KUBERNETES)

    @property
    def is_confined_by_apparmor(self) -> bool:
        return self.apparmor_profile.endswith("(enforce)")

    @property
    def needs_apparmor_profile(self) -> bool:
        """Whether Ubuntu's rule for a process with no profile at all would apply."""
        return self.apparmor_restricts_userns == "1" and not self.has_sys_admin

    @property
    def is_restricted_by_apparmor(self) -> bool:
        return self.needs_apparmor_profile and self.apparmor_profile in ("", "unconfined")


def this_machine() -> Machine:
    is_script = os.path.basename(sys.argv[0]) != "__main__.py"
    status = _read("/proc/self/status")
    capabilities = re.search(r"CapEff:\t(\w+)", status)
    return Machine(
        entry_point=os.path.realpath(sys.argv[0] if is_script else sys.executable),
        inside=_innermost(),
        is_root=os.geteuid() == 0,
        has_sys_admin=bool(capabilities and int(capabilities[1], 16) >> _CAP_SYS_ADMIN & 1),
        is_gvisor=os.uname().version == _GVISOR_KERNEL,
        is_filtered="Seccomp:\t2" in status,
        apparmor_profile=_read("/proc/self/attr/current"),
        apparmor_restricts_userns=_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
        unprivileged_userns_clone=_read("/proc/sys/kernel/unprivileged_userns_clone"),
        max_user_namespaces=_read("/proc/sys/user/max_user_namespaces"),
    )


def is_in_a_jail() -> bool:
    try:
        socket.if_nametoindex("nowhere")  # a link that every jail has
    except OSError:
        return False
    return True


def _innermost() -> Inside:
    if is_in_a_jail():
        return Inside.NETJAIL
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return Inside.KUBERNETES
    if os.path.exists("/run/.containerenv"):
        return Inside.PODMAN
    if os.path.exists("/.dockerenv"):
        return Inside.DOCKER
    if re.search(r"(?m)\.service$", _read("/proc/self/cgroup")):
        return Inside.SYSTEMD_SERVICE
    return Inside.UNKNOWN


def _read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""
