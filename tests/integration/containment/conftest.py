import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.integration.containment.tools import FILES, REPOSITORY, SECRET, MockDaemon
from tests.integration.drafts.tools import IDENTITY
from tests.integration.test_control import Agent
from tests.lab import NETJAIL, kernel, require


@pytest.fixture
def run_folder(lab):
    """The lab's own /run, put back as it was."""
    folder = Path("/run")
    before = set(folder.iterdir())
    yield folder
    for path in set(folder.iterdir()) - before:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


@pytest.fixture
def cleanup(run_folder, direct):
    """Unwinds before /run and the work folder are emptied."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def daemon(cleanup):
    return lambda path: cleanup.enter_context(closing(MockDaemon(path)))


@pytest.fixture
def bind_mount(cleanup):
    def mount(source, target):
        if os.path.isdir(source):
            target.mkdir(parents=True)
        else:
            target.touch()
        kernel.mount(source, target, flags=kernel.MS_BIND | kernel.MS_REC)
        cleanup.callback(kernel.unmount, target)
        return target

    return mount


@pytest.fixture(params=[False, True], ids=["unprivileged", "root"])
def as_root(request):
    if request.param:
        request.getfixturevalue("root")
    return request.param


@pytest.fixture
def project(direct, work):
    direct.run(
        f"""set -e; mkdir -p project/.git/hooks .aws; touch .profile project/.git/config
        echo {SECRET} | tee .aws/credentials > project/.env"""
    ).check_returncode()
    return work / "project"


@pytest.fixture
def run(jail, project):
    return lambda command, policy=FILES, **more: jail.run(
        command, policy=policy, **{"cwd": project} | more
    )


@pytest.fixture
def agent(jail, project):
    return lambda policy=FILES: Agent(jail, "agent", policy=policy, cwd=project)


@pytest.fixture
def sh(direct, project):
    """Outside the jail."""
    require("git")
    direct.write(".gitconfig", IDENTITY)

    def run(script):
        done = direct.run(f"set -e; {script}", cwd=project)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def claude(direct, sh, work, project):
    """`netjail agent claude`, with a stand-in that runs a script."""
    sh(f"{REPOSITORY}; mkdir -p ../.local/bin")
    direct.write(".local/bin/claude", '#!/bin/sh\neval "$1"', 0o755)
    direct.environment["PATH"] += f":{work}/.local/bin"
    return lambda script, *flags, cwd=project: direct.run(
        [NETJAIL, "agent", "claude", *flags, "--", script], cwd=cwd
    )


@pytest.fixture
def under(direct):
    return lambda files: ["--ceiling", direct.write("ceiling.yaml", f"files: {files}")]
