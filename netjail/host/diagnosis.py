"""From a failed set-up step to its likely cause and the narrowest fix."""

from errno import EACCES, EAFNOSUPPORT, EAGAIN, EINVAL, EMFILE, ENFILE, ENOMEM, ENOSPC, EPERM

from netjail.errors import SetupError
from netjail.host.machine import Inside, Machine, this_machine
from netjail.host.sandbox_fixes import Obstacle, way_past
from netjail.linux.steps import Step, StepFailed

_NAMESPACE_STEPS = (
    Step.USER_NAMESPACE,
    Step.ID_MAP,
    Step.NETWORK_NAMESPACE,
    Step.PID_NAMESPACE,
    Step.MOUNT_NAMESPACE,
)
_COVERED_IN_PROC = ("/proc/sys/", "/proc/net/")
_ROOT_WITHOUT_CAPABILITIES = (
    "Started as root, netjail needs CAP_SETUID, CAP_SETGID and CAP_SETFCAP. "
    "Grant those, or start it as another user."
)
_MODULES = "This kernel may lack {what}. Load it with: sudo modprobe -a {modules}"
_NFT_MODULES = "nf_tables nft_chain_nat nft_redir nft_reject_inet nft_log nfnetlink_log"
_MOUNTING = (
    "netjail needs Linux 5.12 or newer, and a seccomp profile that allows chroot, open_tree, "
    "fsopen and their kin."
)
_FIXES: dict[str, str] = {
    Step.BINDINGS: (
        "Install the python3-nftables package: sudo apt install python3-nftables (or dnf install)."
    ),
    Step.LIBSECCOMP: "Install libseccomp 2.5.2 or newer: sudo apt install libseccomp2",
    Step.SECCOMP: "netjail needs a kernel with CONFIG_SECCOMP_FILTER.",
    Step.LINKS: _MODULES.format(what="veth", modules="veth"),
    Step.RULESET: _MODULES.format(what="nftables or a part of it", modules=_NFT_MODULES),
    Step.NFLOG: _MODULES.format(what="NFLOG", modules="nfnetlink_log"),
    Step.COVERS: _MOUNTING,
    Step.FILES: f"The path must stay in place while the jail starts. {_MOUNTING}",
    Step.KEYRING: "You have too many keys. End some jails, or raise: sysctl kernel.keys.maxkeys",
    Step.WORKING_FOLDER: "Start netjail from a folder that exists and that you can enter.",
    Step.PRIVILEGES: "With --user, the user's ids must exist in this container's id map.",
}


class Diagnosis(SetupError):
    def __init__(self, failure: StepFailed, fix: str) -> None:
        super().__init__(f"{failure}\n{fix}")
        self.step = failure.step


def diagnose(failure: StepFailed) -> Diagnosis:
    return Diagnosis(failure, fix_for(failure, this_machine()))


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
    if failure.step in (Step.PROC, Step.SETTINGS) or failure.cause.startswith(_COVERED_IN_PROC):
        return way_past(Obstacle.PROC, machine)
    if machine.is_filtered and failure.code == EAFNOSUPPORT:
        return way_past(Obstacle.SOCKET_FAMILY, machine)
    # Only systemd's filters kill. The others answer with an error.
    is_filtered_unit = machine.is_filtered and machine.inside == Inside.SYSTEMD_SERVICE
    if is_filtered_unit and failure.cause.endswith("was killed"):
        return way_past(Obstacle.FATAL_CALL, machine)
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
    # AppArmor's own error is EACCES, and that of the engines' filters is EPERM.
    if machine.is_container and machine.is_confined_by_apparmor and failure.code == EACCES:
        return way_past(Obstacle.APPARMOR, machine)
    # Ubuntu lets the user namespace be made and denies the very next step. A filter refuses
    # the user namespace itself or, in an outer netjail, only the mounts.
    is_typical_step = failure.step in (Step.USER_NAMESPACE, Step.MOUNT_NAMESPACE)
    is_typical_of_filter = is_typical_step and failure.code == EPERM
    if machine.is_filtered and (is_typical_of_filter or not machine.is_restricted_by_apparmor):
        return way_past(Obstacle.REFUSED_CALL, machine)
    if machine.is_restricted_by_apparmor:
        return way_past(Obstacle.NO_APPARMOR_PROFILE, machine)
    return "A chroot or a security module forbids it. Run outside the chroot, or see: sudo dmesg"
