"""The profiles that `doctor` prints on Ubuntu load, and a jail runs under each.

Debian's kernel lacks Ubuntu's restriction, so the diagnosis is told that it is on.
"""

import os
import re
import shutil
from contextlib import contextmanager

import pytest

from tests.system.guest import options_in, succeed, write_as_root

DIAGNOSE = """
import errno, sys, textwrap
from netjail.host.diagnosis import fix_for
from netjail.host.machine import Inside, Machine
from netjail.linux.steps import Step, StepFailed

machine = Machine(sys.argv[1], Inside[sys.argv[2]], apparmor_restricts_userns="1")
fix = fix_for(StepFailed(Step.NETWORK_NAMESPACE, "", errno.EPERM), machine)
print(textwrap.indent(fix, " " * 4))
"""
PRINT_PROFILE = ["run", "--quiet", "--", "cat", "/proc/self/attr/current"]


@contextmanager
def following_the_fix(netjail, entry_point, inside):
    python = os.path.join(os.path.dirname(os.path.realpath(netjail)), "python")
    fix = succeed([python, "-I", "-c", DIAGNOSE, entry_point, inside])
    path, profile, load = re.search(r"(?s)save this as (\S+):\n(.*)and run: (.*)", fix).groups()
    write_as_root(path, profile)
    succeed(load)
    try:
        yield fix
    finally:
        succeed(["sudo", "apparmor_parser", "--remove", path])


@pytest.mark.parametrize("folder", [None, "[old] {a,b} *"], ids=["pipx", "odd path"])
def test_the_profile_attaches_to_netjail(netjail, tmp_path, folder):
    program = netjail
    if folder:
        (tmp_path / folder).mkdir()
        program = shutil.copy(netjail, tmp_path / folder)
    with following_the_fix(netjail, os.path.realpath(program), "UNKNOWN"):
        assert succeed([program, *PRINT_PROFILE]) == "netjail (unconfined)\n"
        assert succeed("cat /proc/self/attr/current") == "unconfined\n"


def test_a_container_runs_under_the_profile_for_containers(netjail, seccomp_profile):
    docker = ["docker", "run", "--rm", "--security-opt", f"seccomp={seccomp_profile}"]
    with following_the_fix(netjail, netjail, "DOCKER") as fix:
        output = succeed([*docker, *options_in(fix), "netjail", *PRINT_PROFILE])
    assert output == "netjail-container (unconfined)\n"
