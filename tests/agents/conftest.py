import os
import subprocess
import tempfile

import pytest

from tests.agents.agents import AGENTS, INSTALLED
from tests.integration.conftest import direct, jail, work, world  # noqa: F401
from tests.integration.test_install import OFFLINE
from tests.lab import PYTHON, REPOSITORY, require


@pytest.fixture(params=AGENTS, ids=lambda agent: agent.name)
def agent(request):
    return request.param


@pytest.fixture
def project(direct):  # noqa: F811
    """An empty repository, in a HOME that no agent has used, with the agents on the PATH."""
    assert (INSTALLED / "installed").exists(), "run scripts/setup agents first"
    path = direct.environment["PATH"]
    direct.environment["PATH"] = f"{INSTALLED}/node/bin:{INSTALLED}/node_modules/.bin:{path}"
    direct.write(".gitconfig", "[user]\nname = Agent\nemail = agent@example.com\n")
    direct.run([require("git"), "init", "project"]).check_returncode()
    return direct.work / "project"


@pytest.fixture(scope="session")
def netjail():
    """Installed from a wheel, which pip builds with no network."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for command in [PYTHON, "-m", "venv", folder], [f"{folder}/bin/pip", "install", REPOSITORY]:
            subprocess.run(command, env=OFFLINE, check=True, capture_output=True, umask=0o022)
        yield f"{folder}/bin/netjail"
