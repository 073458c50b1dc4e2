"""From a failed set-up step to its likely cause and the narrowest fix.

The fix may lie in the container, the unit or the jail that netjail runs in.
"""

import re
from enum import Enum
from errno import EACCES, EAFNOSUPPORT, EAGAIN, EINVAL, EMFILE, ENFILE, ENOMEM, ENOSPC, EPERM

from netjail.errors import SetupError
from netjail.host.machine import Inside, Machine, this_machine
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


class Obstacle(Enum):
    REFUSED_CALL = "A seccomp filter refuses it."
    FATAL_CALL = "A seccomp filter may have killed it."
    SOCKET_FAMILY = "A seccomp filter refuses that kind of socket."
    PROC = "Parts of /proc are covered or read-only."
    APPARMOR = "The container's AppArmor profile forbids it."
    NO_APPARMOR_PROFILE = (
        "AppArmor denies capabilities in unprivileged user namespaces, as on Ubuntu 24.04."
    )


_FILTERS = (Obstacle.REFUSED_CALL, Obstacle.FATAL_CALL, Obstacle.SOCKET_FAMILY)
_CONTAINER_PROFILE = "netjail-container"
_PROFILE = """\
save this as /etc/apparmor.d/{name}:
  abi <abi/4.0>,
  include <tunables/global>
  profile {name} {attachment}flags=(unconfined) {{
    userns,
  }}
and run: sudo apparmor_parser -r /etc/apparmor.d/{name}"""
_SYSTEM_CALLS = (
    "SystemCallFilter=@system-service @mount seccomp "
    "landlock_create_ruleset landlock_add_rule landlock_restrict_self"
)
_UNIT_SETTINGS = {
    Obstacle.REFUSED_CALL: ["RestrictNamespaces=user net ipc pid mnt", _SYSTEM_CALLS],
    Obstacle.FATAL_CALL: [_SYSTEM_CALLS],
    Obstacle.SOCKET_FAMILY: ["RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK"],
    Obstacle.PROC: [
        "ProtectKernelTunables=no",
        "ProtectKernelLogs=no",
        "ProtectHostname=no",
        "ProcSubset=all",
    ],
}


def way_past(obstacle: Obstacle, machine: Machine) -> str:
    return f"{obstacle.value}\n{_remedy(obstacle, machine)}"


def _remedy(obstacle: Obstacle, machine: Machine) -> str:
    if machine.is_container:
        return _for_container(obstacle, machine)
    if obstacle == Obstacle.NO_APPARMOR_PROFILE:
        literal = re.sub(r'[][{}*?^"\\]', r"\\\g<0>", machine.entry_point)  # not a pattern
        profile = _PROFILE.format(name="netjail", attachment=f'"{literal}" ')
        return f"To exempt netjail alone, {profile}"
    if machine.inside == Inside.SYSTEMD_SERVICE:
        heading = "Run `systemctl edit` on this unit, and add under [Service]:"
        return _listing(heading, _UNIT_SETTINGS[obstacle])
    if machine.inside == Inside.NETJAIL:
        if obstacle == Obstacle.PROC:
            return "The outer netjail was started as root. Give it --user."
        return "Set nested_sandboxes: true in the policy of the outer netjail."
    return "netjail's docs/deploying.md says what a container or a service must allow."


def _for_container(obstacle: Obstacle, machine: Machine) -> str:
    """Its settings come all at once, since each one hides the need for the next."""
    # Rootless Podman can set no profile, and needs none.
    sets_apparmor = machine.is_confined_by_apparmor or machine.is_restricted_by_apparmor
    needs_profile = sets_apparmor and machine.needs_apparmor_profile
    apparmor = _CONTAINER_PROFILE if needs_profile else "unconfined" if sets_apparmor else None
    # A filter that let the user namespace be made, as Podman's does, can stay.
    sets_seccomp = obstacle in _FILTERS
    if machine.inside == Inside.KUBERNETES:
        parts = [_for_pod(sets_seccomp, apparmor)]
    else:
        parts = [_for_engine(machine.inside, sets_seccomp, apparmor)]
    if sets_seccomp:
        parts.append("netjail's docs/deploying.md shows how to make the seccomp profile.")
    if needs_profile:
        profile = _PROFILE.format(name=_CONTAINER_PROFILE, attachment="")
        parts.append(f"First, on the host, {profile}")
    return "\n".join(parts)


def _for_engine(engine: Inside, sets_seccomp: bool, apparmor: str | None) -> str:
    options = ["'unmask=/proc/*'" if engine == Inside.PODMAN else "systempaths=unconfined"]
    if sets_seccomp:
        options.append("seccomp=netjail.json")
    if apparmor:
        options.append(f"apparmor={apparmor}")
    line = " ".join(f"--security-opt {option}" for option in options)
    return _listing("Start the container as a user other than root, and add:", [line])


def _for_pod(sets_seccomp: bool, apparmor: str | None) -> str:
    fields = ["procMount: Unmasked"]
    if sets_seccomp:
        fields.append("seccompProfile: {type: Localhost, localhostProfile: netjail.json}")
    if apparmor == _CONTAINER_PROFILE:
        fields.append(f"appArmorProfile: {{type: Localhost, localhostProfile: {apparmor}}}")
    elif apparmor:
        fields.append("appArmorProfile: {type: Unconfined}")
    heading = "Give the pod hostUsers: false, and put in the container's securityContext:"
    return _listing(heading, fields)


def _listing(heading: str, lines: list[str]) -> str:
    return "\n  ".join([heading, *lines])
