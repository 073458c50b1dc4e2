"""What to change in the container, unit or jail that keeps a jail from starting.

A container's settings come all at once, since each one hides the need for the next.
"""

import re
from enum import Enum

from netjail.host.machine import Inside, Machine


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
