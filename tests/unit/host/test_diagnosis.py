import errno
import os
import sys

import pytest

from netjail.host import diagnosis
from netjail.host.diagnosis import Machine, fix_for
from netjail.linux.steps import Step, StepFailed

UBUNTU = Machine(entry_point="/opt/netjail/bin/netjail", apparmor_restricts_userns="1")
DOCKER_ON_UBUNTU = UBUNTU._replace(apparmor_profile="docker-default (enforce)")
FILTERED_ON_UBUNTU = UBUNTU._replace(is_filtered=True)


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
        (UBUNTU._replace(is_root=True), Step.NETWORK_NAMESPACE, errno.EPERM, "dmesg"),
        (FILTERED_ON_UBUNTU, Step.NETWORK_NAMESPACE, errno.EPERM, "apparmor_parser"),
        (FILTERED_ON_UBUNTU, Step.USER_NAMESPACE, errno.EPERM, "seccomp="),
        (FILTERED_ON_UBUNTU, Step.MOUNT_NAMESPACE, errno.EPERM, "nested_sandboxes"),
        (DOCKER_ON_UBUNTU, Step.MOUNT_NAMESPACE, errno.EACCES, "Docker's AppArmor profile"),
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
        (Machine(), Step.PROC, errno.EPERM, "systempaths=unconfined"),
    ],
)
def test_the_fix_fits_the_machine_and_the_step(machine, step, code, fix):
    assert fix in fix_for(failure(step, code), machine)


def test_the_apparmor_profile_names_the_resolved_entry_point(tmp_path, monkeypatch):
    script, link = tmp_path / "script", tmp_path / "netjail"
    link.symlink_to(script)  # as pipx installs it
    monkeypatch.setattr(sys, "argv", [str(link), "doctor"])
    machine = UBUNTU._replace(entry_point=diagnosis._this_machine().entry_point)
    fix = fix_for(failure(Step.NETWORK_NAMESPACE), machine)
    assert f'profile netjail "{script}" flags=(unconfined) {{\n    userns,\n  }}' in fix


def test_the_apparmor_profile_matches_no_other_path():
    machine = UBUNTU._replace(entry_point="/opt/[old] */netjail")
    assert r'"/opt/\[old\] \*/netjail"' in fix_for(failure(Step.NETWORK_NAMESPACE), machine)
