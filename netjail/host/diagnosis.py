"""From a failed set-up step to its likely cause and the narrowest fix."""

import os
import re
import sys
from contextlib import suppress
from errno import EACCES, EAGAIN, EINVAL, EMFILE, ENFILE, ENOMEM, ENOSPC, EPERM
from typing import NamedTuple

from netjail.errors import SetupError
from netjail.linux.steps import Step, StepFailed

_NAMESPACE_STEPS = (
    Step.USER_NAMESPACE,
    Step.ID_MAP,
    Step.NETWORK_NAMESPACE,
    Step.PID_NAMESPACE,
    Step.MOUNT_NAMESPACE,
)
_GVISOR_KERNEL = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # the version that it always reports

_APPARMOR = """\
AppArmor denies capabilities in unprivileged user namespaces, as on Ubuntu 24.04.
To exempt netjail alone, save this as /etc/apparmor.d/netjail:
  abi <abi/4.0>,
  include <tunables/global>
  profile netjail "{entry_point}" flags=(unconfined) {{
    userns,
  }}
and run: sudo apparmor_parser -r /etc/apparmor.d/netjail"""
_DOCKER_OPTIONS = "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
_SECCOMP = f"""\
A seccomp filter refuses it, as Docker's default profile does.
Give the container a profile that also allows unshare, mount and umount2, and start it with:
  --security-opt seccomp=PROFILE {_DOCKER_OPTIONS}
seccomp=unconfined works too.
Inside another netjail, set nested_sandboxes: true in the outer policy."""
_DOCKER_APPARMOR = f"""\
Docker's AppArmor profile forbids mounting. Start the container with:
  {_DOCKER_OPTIONS}"""
_ROOT_WITHOUT_CAPABILITIES = (
    "Started as root, netjail needs CAP_SETUID, CAP_SETGID and CAP_SETFCAP. "
    "Grant those, or start it as another user."
)
_MODULES = "This kernel may lack {what}. Load it with: sudo modprobe -a {modules}"
_NFT_MODULES = "nf_tables nft_chain_nat nft_redir nft_reject_inet nft_log nfnetlink_log"
_FIXES: dict[str, str] = {
    Step.BINDINGS: (
        "Install the python3-nftables package: sudo apt install python3-nftables (or dnf install)."
    ),
    Step.LIBSECCOMP: "Install libseccomp 2.5.2 or newer: sudo apt install libseccomp2",
    Step.SECCOMP: "netjail needs a kernel with CONFIG_SECCOMP_FILTER.",
    Step.LINKS: _MODULES.format(what="veth", modules="veth"),
    Step.RULESET: _MODULES.format(what="nftables or a part of it", modules=_NFT_MODULES),
    Step.NFLOG: _MODULES.format(what="NFLOG", modules="nfnetlink_log"),
    Step.FILES: (
        "The path must stay in place while the jail starts. `files` also needs Linux 5.12 or "
        "newer, and a seccomp profile that allows open_tree, fsopen and their kin."
    ),
    Step.WORKING_FOLDER: "Start netjail from a folder that exists and that you can enter.",
    Step.PRIVILEGES: "With --user, the user's ids must exist in this container's id map.",
    **dict.fromkeys(
        (Step.PROC, Step.SETTINGS),
        "Parts of /proc are covered or read-only, as in a container. Start the container with "
        "--security-opt systempaths=unconfined. Inside a netjail started as root, use --user.",
    ),
}


class Machine(NamedTuple):
    """What is known of the machine. Settings are as their files hold them, or empty."""

    entry_point: str = "netjail"
    is_root: bool = False
    is_gvisor: bool = False
    is_filtered: bool = False  # by seccomp
    apparmor_profile: str = ""
    apparmor_restricts_userns: str = ""
    unprivileged_userns_clone: str = ""
    max_user_namespaces: str = ""


class Diagnosis(SetupError):
    def __init__(self, failure: StepFailed, fix: str) -> None:
        super().__init__(f"{failure}\n{fix}")
        self.step = failure.step


def diagnose(failure: StepFailed) -> Diagnosis:
    return Diagnosis(failure, fix_for(failure, _this_machine()))


def fix_for(failure: StepFailed, machine: Machine) -> str:
    is_refusal = failure.code in (EPERM, EACCES)
    if machine.is_gvisor:
        return "gVisor lacks the nftables that netjail needs. Use runc or a virtual machine."
    if failure.code in (EMFILE, ENFILE):
        return "Too few descriptors are left. Raise the limit: ulimit -n 1024"
    if failure.code in (EAGAIN, ENOMEM):
        return "Memory or processes have run out. Free some, or raise the limit: ulimit -u"
    if failure.step in _NAMESPACE_STEPS and failure.code == ENOSPC:
        return _namespace_limit(failure, machine)
    if failure.step in _NAMESPACE_STEPS and failure.code == EINVAL:
        return "This kernel lacks that kind of namespace. Use your distribution's stock kernel."
    if failure.step in (*_NAMESPACE_STEPS, Step.LINKS) and is_refusal:
        return _namespace_refusal(failure, machine)
    return _FIXES.get(failure.step, "Run it again; if it fails again, see: netjail doctor")


def _namespace_limit(failure: StepFailed, machine: Machine) -> str:
    if failure.step == Step.USER_NAMESPACE and machine.max_user_namespaces == "0":
        return "User namespaces are switched off. Run: sudo sysctl user.max_user_namespaces=15000"
    return "The limit on namespaces is reached. Raise the one at fault; see: sysctl user"


def _namespace_refusal(failure: StepFailed, machine: Machine) -> str:
    if machine.unprivileged_userns_clone == "0" and not machine.is_root:
        return (
            "User namespaces are for root only. Run: sudo sysctl kernel.unprivileged_userns_clone=1"
        )
    if failure.step == Step.ID_MAP and machine.is_root:
        return _ROOT_WITHOUT_CAPABILITIES
    if failure.step == Step.MOUNT_NAMESPACE and "docker-default" in machine.apparmor_profile:
        return _DOCKER_APPARMOR
    is_apparmor = machine.apparmor_restricts_userns == "1" and not machine.is_root
    # AppArmor lets the user namespace be made and denies the very next step. A filter refuses
    # the user namespace itself or, in an outer netjail, only the mounts.
    is_typical_of_filter = failure.step in (Step.USER_NAMESPACE, Step.MOUNT_NAMESPACE)
    if machine.is_filtered and (is_typical_of_filter or not is_apparmor):
        return _SECCOMP
    if is_apparmor:
        literal = re.sub(r'[][{}*?^"\\]', r"\\\g<0>", machine.entry_point)  # not a pattern
        return _APPARMOR.format(entry_point=literal)
    return "A chroot or a security module forbids it. Run outside the chroot, or see: sudo dmesg"


def _this_machine() -> Machine:
    is_script = os.path.basename(sys.argv[0]) != "__main__.py"
    return Machine(
        entry_point=os.path.realpath(sys.argv[0] if is_script else sys.executable),
        is_root=os.geteuid() == 0,
        is_gvisor=os.uname().version == _GVISOR_KERNEL,
        is_filtered="Seccomp:\t2" in _read("/proc/self/status"),
        apparmor_profile=_read("/proc/self/attr/current"),
        apparmor_restricts_userns=_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
        unprivileged_userns_clone=_read("/proc/sys/kernel/unprivileged_userns_clone"),
        max_user_namespaces=_read("/proc/sys/user/max_user_namespaces"),
    )


def _read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""
