import errno
import os
import re
import sys

import pytest

from netjail.host import machine as machine_module
from netjail.host.diagnosis import fix_for
from netjail.host.machine import Inside, Machine, this_machine
from netjail.linux.steps import Step, StepFailed

UBUNTU = Machine(entry_point="/opt/netjail/bin/netjail", apparmor_restricts_userns="1")
ROOT_ON_UBUNTU = UBUNTU._replace(is_root=True, has_sys_admin=True)
EXEMPT_ON_UBUNTU = UBUNTU._replace(apparmor_profile="netjail (unconfined)")
FILTERED_ON_UBUNTU = UBUNTU._replace(is_filtered=True)
DOCKER = Machine(
    inside=Inside.DOCKER, is_filtered=True, apparmor_profile="docker-default (enforce)"
)
DOCKER_ON_UBUNTU = DOCKER._replace(apparmor_restricts_userns="1")
PODMAN = Machine(inside=Inside.PODMAN, is_filtered=True, apparmor_profile="crun (unconfined)")
POD = DOCKER._replace(inside=Inside.KUBERNETES)
UNIT = Machine(inside=Inside.SYSTEMD_SERVICE, is_filtered=True)
JAIL = Machine(inside=Inside.NETJAIL, is_filtered=True)
READ_ONLY_SETTING = StepFailed(
    Step.LINKS, "/proc/sys/net/ipv6/conf/all/disable_ipv6: Read-only file system", errno.EROFS
)
KILLED = StepFailed("keep the jail", "one of its processes was killed")


def failure(step, code=errno.EPERM):
    return StepFailed(step, os.strerror(code), code)


@pytest.mark.parametrize(
    ("machine", "step", "code", "fix"),
    [
        (UBUNTU, Step.USER_NAMESPACE, errno.EACCES, "apparmor_parser"),
        (UBUNTU, Step.ID_MAP, errno.EPERM, "apparmor_parser"),
        (UBUNTU, Step.NETWORK_NAMESPACE, errno.EPERM, "apparmor_parser"),
        (UBUNTU, Step.LINKS, errno.EPERM, "apparmor_parser"),
        (UBUNTU, Step.LINKS, errno.EOPNOTSUPP, "modprobe -a veth"),
        (ROOT_ON_UBUNTU, Step.NETWORK_NAMESPACE, errno.EPERM, "dmesg"),
        (EXEMPT_ON_UBUNTU, Step.NETWORK_NAMESPACE, errno.EPERM, "dmesg"),
        (FILTERED_ON_UBUNTU, Step.USER_NAMESPACE, errno.EACCES, "apparmor_parser"),
        (FILTERED_ON_UBUNTU, Step.NETWORK_NAMESPACE, errno.EPERM, "apparmor_parser"),
        (FILTERED_ON_UBUNTU, Step.USER_NAMESPACE, errno.EPERM, "seccomp filter"),
        (JAIL, Step.MOUNT_NAMESPACE, errno.EPERM, "nested_sandboxes"),
        (JAIL, Step.PROC, errno.EPERM, "--user"),
        (UNIT, Step.USER_NAMESPACE, errno.EPERM, "RestrictNamespaces=user net ipc pid mnt"),
        (UNIT, Step.MOUNT_NAMESPACE, errno.EPERM, "@mount"),
        (UNIT, Step.LINKS, errno.EAFNOSUPPORT, "AF_NETLINK"),
        (UNIT, Step.PROC, errno.EPERM, "ProtectKernelLogs=no"),
        (POD, Step.USER_NAMESPACE, errno.EPERM, "seccompProfile"),
        (POD, Step.MOUNT_NAMESPACE, errno.EACCES, "appArmorProfile: {type: Unconfined}"),
        (DOCKER, Step.USER_NAMESPACE, errno.EACCES, "container's AppArmor profile"),
        (DOCKER_ON_UBUNTU, Step.MOUNT_NAMESPACE, errno.EACCES, "container's AppArmor profile"),
        (Machine(is_gvisor=True), Step.RULESET, errno.EPROTONOSUPPORT, "gVisor"),
        (Machine(is_gvisor=True), Step.LINKS, errno.EPERM, "gVisor"),
        (Machine(is_root=True), Step.ID_MAP, errno.EPERM, "CAP_SETUID"),
        (Machine(unprivileged_userns_clone="0"), Step.USER_NAMESPACE, errno.EPERM, "clone=1"),
        (Machine(max_user_namespaces="0"), Step.USER_NAMESPACE, errno.ENOSPC, "switched off"),
        (Machine(max_user_namespaces="9"), Step.USER_NAMESPACE, errno.ENOSPC, "limit"),
        (Machine(), Step.USER_NAMESPACE, errno.EINVAL, "kernel lacks"),
        (Machine(), Step.USER_NAMESPACE, errno.EPERM, "chroot"),
        (Machine(), Step.RULESET, errno.EPROTONOSUPPORT, "modprobe -a nf_tables"),
        (Machine(), Step.NFLOG, errno.EINVAL, "nfnetlink_log"),
        (Machine(), Step.RULESET, errno.EMFILE, "ulimit -n"),
        (Machine(), Step.PROCESS, errno.EAGAIN, "ulimit -u"),
        (DOCKER, Step.PROC, errno.EPERM, "systempaths=unconfined"),
        (Machine(), Step.PROC, errno.EPERM, "docs/deploying.md"),
    ],
)
def test_the_fix_fits_the_machine_and_the_step(machine, step, code, fix):
    assert fix in fix_for(failure(step, code), machine)


def test_the_apparmor_profile_names_the_resolved_entry_point(tmp_path, monkeypatch):
    script, link = tmp_path / "script", tmp_path / "netjail"
    link.symlink_to(script)  # as pipx installs it
    monkeypatch.setattr(sys, "argv", [str(link), "doctor"])
    machine = UBUNTU._replace(entry_point=this_machine().entry_point)
    fix = fix_for(failure(Step.NETWORK_NAMESPACE), machine)
    assert f'profile netjail "{script}" flags=(unconfined) {{\n    userns,\n  }}' in fix


def test_the_apparmor_profile_matches_no_other_path():
    machine = UBUNTU._replace(entry_point="/opt/[old] */netjail")
    assert r'"/opt/\[old\] \*/netjail"' in fix_for(failure(Step.NETWORK_NAMESPACE), machine)


def options_in(fix):
    return re.findall(r"--security-opt (\S+)", fix)


def test_docker_is_given_all_its_options_at_once():
    fix = fix_for(failure(Step.USER_NAMESPACE), DOCKER)
    assert options_in(fix) == [
        "systempaths=unconfined",
        "seccomp=netjail.json",
        "apparmor=unconfined",
    ]
    assert "apparmor_parser" not in fix


def test_rootless_podman_is_asked_only_to_unmask_proc():
    for machine in (PODMAN, PODMAN._replace(apparmor_restricts_userns="1")):
        assert options_in(fix_for(READ_ONLY_SETTING, machine)) == ["'unmask=/proc/*'"]


@pytest.mark.parametrize("is_root", [True, False])
@pytest.mark.parametrize("is_filtered", [True, False])
def test_an_unconfined_container_on_ubuntu_needs_a_profile(is_root, is_filtered):
    machine = DOCKER_ON_UBUNTU._replace(
        apparmor_profile="unconfined", is_root=is_root, is_filtered=is_filtered
    )
    fix = fix_for(failure(Step.NETWORK_NAMESPACE), machine)
    assert options_in(fix) == ["systempaths=unconfined", "apparmor=netjail-container"]
    assert "profile netjail-container flags=(unconfined) {\n    userns,\n  }" in fix


def test_a_container_on_ubuntu_is_not_sent_from_one_refusal_to_the_next():
    fix = fix_for(failure(Step.USER_NAMESPACE), DOCKER_ON_UBUNTU)
    assert "apparmor=netjail-container" in options_in(fix)
    fix = fix_for(failure(Step.USER_NAMESPACE), POD._replace(apparmor_restricts_userns="1"))
    assert "appArmorProfile: {type: Localhost, localhostProfile: netjail-container}" in fix


def test_a_covered_proc_is_not_taken_for_a_missing_module():
    hidden = StepFailed(Step.SUPERVISOR, "/proc/net/unix: No such file or directory", errno.ENOENT)
    assert "ProtectKernelTunables=no" in fix_for(READ_ONLY_SETTING, UNIT)
    assert "ProcSubset=all" in fix_for(hidden, UNIT)


def test_a_killed_process_is_put_down_to_a_filter_only_in_a_filtered_unit():
    assert "SystemCallFilter=" in fix_for(KILLED, UNIT)
    for machine in (UNIT._replace(is_filtered=False), DOCKER):
        assert "seccomp" not in fix_for(KILLED, machine)


@pytest.mark.parametrize(
    ("capabilities", "has_sys_admin"),
    [("000001ffffffffff", True), ("00000000a80425fb", False)],
    ids=["root", "root in Docker"],
)
def test_sys_admin_is_read_from_the_effective_set(monkeypatch, capabilities, has_sys_admin):
    files = {"/proc/self/status": f"CapEff:\t{capabilities}\nCapBnd:\t000001ffffffffff"}
    monkeypatch.setattr(machine_module, "_read", lambda path: files.get(path, ""))
    assert this_machine().has_sys_admin == has_sys_admin
